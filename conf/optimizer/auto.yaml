# As the recipe has it, or else the first that suits.
