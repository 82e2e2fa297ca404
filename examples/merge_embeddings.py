"""Put image embeddings in the place of a prompt's image tokens, as vision-language models do."""

import torch
from kernels import get_kernel

bitsieve = get_kernel("bitsieve/bitsieve", version=1)
device = "cuda" if torch.cuda.is_available() else "cpu"
IMAGE_TOKEN, PATCHES, WIDTH = 0, 49, 128

input_ids = torch.randint(1, 1000, (2, 80), device=device)
input_ids[0, 3 : 3 + PATCHES] = input_ids[1, 20 : 20 + PATCHES] = IMAGE_TOKEN
text = torch.nn.Embedding(1000, WIDTH, device=device)(input_ids)
images = torch.randn(2, PATCHES, WIDTH, device=device, requires_grad=True)

# The expanded mask is never materialised: each of its rows is one flag, and one copied row.
is_image = (input_ids == IMAGE_TOKEN)[..., None].expand_as(text)
merged = bitsieve.masked_scatter(text, is_image, images)

torch.testing.assert_close(merged, text.masked_scatter(is_image, images), rtol=0, atol=0)
torch.testing.assert_close(torch.autograd.grad(merged.square().sum(), images)[0], 2 * images)
print(f"merged {2 * PATCHES} patches into {list(merged.shape)}; results and gradients match torch")
