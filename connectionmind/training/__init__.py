"""From tables to a trained model: label folds, the stages, and the report of what each scored."""
