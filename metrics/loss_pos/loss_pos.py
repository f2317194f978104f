from hf_diversity.hub import ssdm_metrics


class LossPos(ssdm_metrics.LossPos):
    pass
