"""The first NaN or inf that did harm, from what the check in the target wrote down."""
