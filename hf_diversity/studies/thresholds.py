"""The paper's words as numbers.

The paper gives no thresholds, so each kind of wording gets one, which all claims share. They follow from the wording
alone: a verdict is never a reason to change a rule.
"""

from hf_diversity.studies.verdicts import Rule

PERFECT = Rule("at least", 0.95)
FAILURE = Rule("at most", 0.5)  # "catastrophic", "collapse", "fails"
MOSTLY = Rule("above", 0.5)
NOTICEABLE = Rule("at least", 0.05)  # "slows", "grows", "markedly lower"
NEGLIGIBLE = Rule("at most", 0.05)  # "the same rate", "insensitive", "catches up"
SIMILAR = Rule("at most", 0.1)  # "roughly"
POSITIVE = Rule("above", 0)  # an ordering without a size
LATER = Rule("above", 1)  # the same for a ratio of steps

SHORT, LONG = 3_000, 50_000  # steps; what is said about the end of long training needs the paper's own length
