"""The short benchmark that `kernels benchmark .` runs. The full suite is `make bench`."""

import torch
from kernels.benchmark import Benchmark


class BitsieveBenchmark(Benchmark):
    seed = 0

    def setup(self) -> None:
        self.x = torch.randn(4096, 4096, device=self.device)
        self.mask = self.x > 0
        self.index = torch.randint(4096, self.x.shape, device=self.device)
        self.yv, self.yi = self.x.view(-1, 8), self.index.view(-1, 8).int() % 128
        self.bitmask = torch.randint(
            -(2**31), 2**31, (len(self.yi), 4), dtype=torch.int32, device=self.device
        )

    def benchmark_masked_select(self) -> None:
        self.out = self.kernel.masked_select(self.x, self.mask)

    def verify_masked_select(self) -> torch.Tensor:
        return torch.masked_select(self.x, self.mask)

    def benchmark_gather(self) -> None:
        self.out = self.kernel.gather(self.x, 1, self.index)

    def verify_gather(self) -> torch.Tensor:
        return torch.gather(self.x, 1, self.index)

    def benchmark_compaction(self) -> None:
        self.out, _ = self.kernel.compaction(self.yv, self.yi, self.bitmask)

    def verify_compaction(self) -> torch.Tensor:
        return self.kernel.compaction_torch(self.yv, self.yi, self.bitmask)[0]
