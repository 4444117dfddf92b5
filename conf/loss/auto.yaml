# As the recipe has it.
