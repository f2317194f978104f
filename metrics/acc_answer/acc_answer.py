from hf_diversity.integrations import answer_metric


class AccAnswer(answer_metric.AccAnswer):
    pass
