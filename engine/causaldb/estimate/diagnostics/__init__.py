"""Whether an estimate can be trusted: attrition, overlap, balance, missing values and refutation."""
