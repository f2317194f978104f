from hf_diversity.hub import ssdm_metrics


class LossFact(ssdm_metrics.LossFact):
    pass
