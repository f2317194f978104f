from hf_diversity.integrations import ssdm_metrics


class AccPos(ssdm_metrics.AccPos):
    pass
