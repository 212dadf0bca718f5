"""From a table to the features that are clustered.

`column_roles` selects the input columns and masks their `missing_values`. `scaling` fits the parameters that `encoder`
applies, and `training_sample` builds the `feature_matrix`. `geographic`, `outliers` and `drift` check the data.
"""
