from ingot._model_config import DynamicBatcher, ModelConfig

__all__ = ["DynamicBatcher", "ModelConfig"]
