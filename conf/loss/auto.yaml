name: null # as the recipe has it
