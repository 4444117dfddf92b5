"""Physical questions, answered from the generator and from the flow."""
