"""scikit-learn estimators. Pickles refer to the module paths in this package, so those must not change."""
