"""Instruction selection: IR in, IR out."""
