from hf_diversity.integrations import ssdm_metrics


class LossPos(ssdm_metrics.LossPos):
    pass
