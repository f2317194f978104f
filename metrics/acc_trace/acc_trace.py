from hf_diversity.hub import trace_metric


class AccTrace(trace_metric.AccTrace):
    pass
