"""Put image embeddings in the place of a prompt's image tokens, as vision-language models do."""

import torch
from kernels import get_kernel
from torch import Tensor

bitsieve = get_kernel("bitsieve/bitsieve", version=1)
device = "cuda" if torch.cuda.is_available() else "cpu"
IMAGE_TOKEN, PATCHES, WIDTH = 0, 49, 128


def merged(text: Tensor, is_image: Tensor, images: Tensor) -> Tensor:
    return bitsieve.Selection(is_image).put_(text, images)  # writes the image rows alone


def with_torch(text: Tensor, is_image: Tensor, images: Tensor) -> Tensor:
    """`text[is_image] = images` would wait for the GPU."""
    is_image = is_image.unsqueeze(-1).expand_as(text)
    return text.masked_scatter_(is_image, images)


input_ids = torch.randint(1, 1000, (2, 80), device=device)
input_ids[0, 3 : 3 + PATCHES] = input_ids[1, 20 : 20 + PATCHES] = IMAGE_TOKEN
embed = torch.nn.Embedding(1000, WIDTH, device=device)
images = torch.randn(2 * PATCHES, WIDTH, device=device, requires_grad=True)

results = [run(embed(input_ids), input_ids == IMAGE_TOKEN, images) for run in (merged, with_torch)]
torch.testing.assert_close(*results, rtol=0, atol=0)
leaves = images, embed.weight
torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), leaves) for y in results))
print(f"merged {len(images)} patches in place; results and gradients match torch")
