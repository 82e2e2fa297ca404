"""How a call reaches a kernel: all that knows the insides of torch and Triton."""
