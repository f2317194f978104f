from hf_diversity.hub import answer_metric


class AccAnswer(answer_metric.AccAnswer):
    pass
