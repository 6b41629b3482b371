"""Sessions that span processes: servers, their transport, and the engine that starts them.

gRPC and Dask are imported only by the modules that use them, when they are first used.
"""
