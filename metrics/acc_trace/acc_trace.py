from hf_diversity.integrations import trace_metric


class AccTrace(trace_metric.AccTrace):
    pass
