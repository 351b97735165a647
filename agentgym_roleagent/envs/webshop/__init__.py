"""WebShop: buying a product that meets a request (Yao et al., NeurIPS 2022)."""

from agentgym_roleagent.envs.webshop.env import WebShopEnv

__all__ = ["WebShopEnv"]
