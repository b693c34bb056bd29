"""A server for the Open Inference Protocol, on one machine or as a replica of Ray Serve.

A request passes `http_api` or `grpc_api`, `inference`, `scheduler` and `model`, in that order.
`batching`, `limits`, `model` and `tensors` work without the extra `supple[serve]`.
"""
