# What a kubelet of Kubernetes 1.34 reports of a pod, by what happened to it. A state is followed by its reason and exit code.
running:
  phase: Running
  conditions:
    ContainersReady: "True"
    Initialized: "True"
    PodReadyToStartContainers: "True"
    PodScheduled: "True"
    Ready: "True"
  containers:
    - {state: terminated Completed 0, last: null, ready: true, started: false, restarts: 0}
    - {state: running, last: null, ready: true, started: true, restarts: 0}
succeeded:
  phase: Succeeded
  conditions:
    ContainersReady: "False PodCompleted"
    Initialized: "True PodCompleted"
    PodReadyToStartContainers: "False"
    PodScheduled: "True"
    Ready: "False PodCompleted"
  containers:
    - {state: terminated Completed 0, last: null, ready: false, started: false, restarts: 0}
failed:
  phase: Failed
  conditions:
    ContainersReady: "False PodFailed"
    Initialized: "True"
    PodReadyToStartContainers: "False"
    PodScheduled: "True"
    Ready: "False PodFailed"
  containers:
    - {state: terminated Error 7, last: null, ready: false, started: false, restarts: 0}
rejected:
  phase: Failed OutOfnvidia.com/gpu
  conditions: {}
  containers: []
no-image:
  phase: Pending
  conditions:
    ContainersReady: "False ContainersNotReady"
    Initialized: "True"
    PodReadyToStartContainers: "True"
    PodScheduled: "True"
    Ready: "False ContainersNotReady"
  containers:
    - {state: waiting ImagePullBackOff, last: null, ready: false, started: false, restarts: 0}
stopped:
  phase: Failed
  conditions:
    ContainersReady: "False PodFailed"
    Initialized: "True"
    PodReadyToStartContainers: "False"
    PodScheduled: "True"
    Ready: "False PodFailed"
  containers:
    - {state: terminated Error 143, last: null, ready: false, started: false, restarts: 0}
killed:
  phase: Failed
  conditions:
    ContainersReady: "False PodFailed"
    Initialized: "True"
    PodReadyToStartContainers: "False"
    PodScheduled: "True"
    Ready: "False PodFailed"
  containers:
    - {state: terminated Error 137, last: null, ready: false, started: false, restarts: 0}
rebooted:
  phase: Failed
  conditions:
    ContainersReady: "False PodFailed"
    Initialized: "True"
    PodReadyToStartContainers: "False"
    PodScheduled: "True"
    Ready: "False PodFailed"
  containers:
    - {state: terminated Unknown 255, last: null, ready: false, started: false, restarts: 0}
rebooted-and-restarted:
  phase: Running
  conditions:
    ContainersReady: "True"
    Initialized: "True"
    PodReadyToStartContainers: "True"
    PodScheduled: "True"
    Ready: "True"
  containers:
    - {state: running, last: terminated Unknown 255, ready: true, started: true, restarts: 1}
