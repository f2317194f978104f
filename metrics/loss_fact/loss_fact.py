from hf_diversity.integrations import ssdm_metrics


class LossFact(ssdm_metrics.LossFact):
    pass
