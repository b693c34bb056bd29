"""What `supple.ir` exports. The types, the checks and the passes are all the compiler's own."""
