"""When a call is faster on our kernels than on torch's."""
