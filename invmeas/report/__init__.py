"""Figures and pages, shared by TensorBoard and the HTML reports."""
