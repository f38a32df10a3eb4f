"""The nuisance models: encoding, bases, one GLM, the search for terms, and cross-fitted learners."""
