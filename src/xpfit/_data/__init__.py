"""Checks the input, and offers it as blocks of rows over which a kernel can be reduced."""
