"""Keeps the traces of functions that reach lists, dicts, objects, classes and loggers.

The function runs on stand-ins for these, which hold only the parts that earlier traces have read.
Reading any other part adds it, and the trace is then made again. So the cache's key, and the guard,
have all that the function read. Anything that a stand-in cannot answer or repeat, such as a store,
ends the trace, and the function is then traced on each call, with the objects themselves.
"""
