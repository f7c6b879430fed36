"""What both checks write, a line of JSON at a time, for diagnose/nans to read."""

FILE = "nans"

# Where a NaN or inf has got to, from the least harm to the most. csrc/nan/harm.h has them too.
SINKS = ("sent", "result", "saved", "choice", "error", "loss", "gradient", "parameter")
SENT, RESULT, SAVED, CHOICE, ERROR, LOSS, GRADIENT, PARAMETER = range(len(SINKS))

# What began it, from the least likely culprit to the most.
CAUSES = ("unwritten", "constant", "outside", "computed")
UNWRITTEN, CONSTANT, OUTSIDE, COMPUTED = CAUSES
