from hf_diversity.hub import ssdm_metrics


class AccPos(ssdm_metrics.AccPos):
    pass
