worker: metroline worker
