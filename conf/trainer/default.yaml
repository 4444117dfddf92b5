accelerator: null # cpu or gpu
progress: null # null shows the bar on a terminal only
tensorboard: true
