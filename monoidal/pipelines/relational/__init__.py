"""Selection, projection, set operators and cogrouping."""
