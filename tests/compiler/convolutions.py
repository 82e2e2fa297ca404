"""Each of torch-geometric's convolutions, with the names of its inputs in `graph`."""

import torch
from torch.nn import Linear

from ..helpers import randint, randn

WIDTH, KINDS, ATTRIBUTES = 8, 2, 3
SAME = WIDTH, WIDTH
LINK = "node", "to", "node"
USUAL = "x edges"

LEFT_OUT = {
    # These need packages that torch-geometric does not install.
    *("CuGraphGATConv", "CuGraphRGCNConv", "CuGraphSAGEConv", "FusedGATConv", "SplineConv"),
    *("DynamicEdgeConv", "GravNetConv", "XConv", "PANConv"),
    # It makes its messages on the CPU, and so fails on a GPU in eager torch too.
    "MeshCNNConv",
}


def graph(nodes):
    x, edges = randn(nodes, WIDTH), randint(0, nodes, 2, 4 * nodes)
    return {
        "x": x,
        "edges": edges,
        "turned": edges.flip(0),
        "layers": randn(nodes, 2, WIDTH),
        "points": randn(nodes, 3),
        # On a loop, a negative one makes an angle of zeros, whose signs differ under Inductor.
        "normals": randn(nodes, 3).abs(),
        "colours": randint(0, KINDS, nodes),
        "kinds": randint(0, KINDS, 4 * nodes),
        "attributes": randn(4 * nodes, ATTRIBUTES),
        "x_by_type": {"node": x},
        "edges_by_type": {LINK: edges},
    }


def _typed():
    return (*SAME, (["node"], [LINK])), "x_by_type edges_by_type"


def _recipes(inner):
    """For each class, the arguments that make it, and its inputs. Some wrap an `inner` layer."""
    plain = (
        "ARMAConv ClusterGCNConv EGConv FeaStConv FiLMConv GATConv GATv2Conv GCNConv GENConv "
        "GeneralConv GraphConv HypergraphConv LEConv MFConv MixHopConv "
        "ResGatedGraphConv SAGEConv SGConv SuperGATConv TAGConv TransformerConv"
    )
    pna = ["mean", "min", "max", "std"], ["identity", "amplification"], torch.ones(9)
    point_gnn = Linear(WIDTH, 3), Linear(WIDTH + 3, WIDTH), Linear(*SAME)
    return {
        **dict.fromkeys(plain.split(), (SAME, USUAL)),
        **dict.fromkeys(["AGNNConv", "LGConv", "SimpleConv", "WLConvContinuous"], ((), USUAL)),
        **dict.fromkeys(
            ["FastRGCNConv", "RGATConv", "RGCNConv"], ((*SAME, KINDS), "x edges kinds")
        ),
        **dict.fromkeys(["FAConv", "GCN2Conv"], ((WIDTH, 0.1), "x x edges")),
        **dict.fromkeys(["HANConv", "HGTConv"], _typed()),
        "AntiSymmetricConv": ((WIDTH,), USUAL),
        "APPNP": ((2, 0.1), USUAL),
        "CGConv": ((WIDTH,), USUAL),
        "ChebConv": ((*SAME, 3), USUAL),
        "DirGNNConv": ((inner,), USUAL),
        "DNAConv": ((WIDTH,), "layers edges"),
        "EdgeConv": ((Linear(2 * WIDTH, WIDTH),), USUAL),
        "GatedGraphConv": ((WIDTH, 2), USUAL),
        "GINConv": ((Linear(*SAME),), USUAL),
        "GINEConv": ((Linear(*SAME), 0.0, False, ATTRIBUTES), "x edges attributes"),
        "GMMConv": ((*SAME, ATTRIBUTES, 2), "x edges attributes"),
        "GPSConv": ((WIDTH, inner), USUAL),
        "HEATConv": ((*SAME, KINDS, KINDS, 4, ATTRIBUTES, 4), "x edges colours kinds attributes"),
        "HeteroConv": (({LINK: inner},), "x_by_type edges_by_type"),
        "NNConv": ((*SAME, Linear(ATTRIBUTES, WIDTH * WIDTH)), "x edges attributes"),
        "PDNConv": ((*SAME, ATTRIBUTES, 4), "x edges attributes"),
        "PNAConv": ((*SAME, *pna), USUAL),
        "PointGNNConv": (point_gnn, "x points edges"),
        "PointNetConv": ((Linear(WIDTH + 3, WIDTH),), "x points edges"),
        "PointTransformerConv": (SAME, "x points edges"),
        "PPFConv": ((Linear(WIDTH + 4, WIDTH),), "x points normals edges"),
        "SignedConv": ((*SAME, True), "x edges turned"),
        "SSGConv": ((*SAME, 0.1), USUAL),
        "WLConv": ((), "colours edges"),
    }


NAMES = sorted(_recipes(inner=None))


def make(name):
    from torch_geometric.nn import conv  # It does not load on the newest torch.

    arguments, inputs = _recipes(conv.SAGEConv(*SAME))[name]
    return getattr(conv, name)(*arguments), inputs.split()
