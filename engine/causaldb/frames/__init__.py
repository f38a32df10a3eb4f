"""Tables read for a model: checked, stored, sampled and passed over in batches."""
