"""The kernels and their launchers. Arguments arrive checked, and results are freshly allocated."""
