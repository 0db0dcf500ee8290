"""From selected IR to PTX and SPIR-V."""
