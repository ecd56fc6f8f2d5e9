# What `muster serve` may do, by feature: in the whole cluster, and in its own namespace.
# The chart makes its roles from this file, and `muster doctor` checks against it.
scheduling:
  cluster:
    - {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
    # patch wakes a pod or lifts its gate, and delete releases a member or preempts a pod.
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
    - {apiGroups: [""], resources: [pods/binding, events], verbs: [create]}
    - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
    - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
    # These can declare a gang for their pods.
    - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get, list, watch]}
    - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get, list, watch]}
    # To let a Deployment replace the outdated members of a gang that waits.
    - {apiGroups: [apps], resources: [replicasets/scale], verbs: [patch]}
    - apiGroups: [batch.scheduler.tencent.com]
      resources: [podgroups]
      verbs: [get, list, watch, create, patch, delete]
    - {apiGroups: [batch.scheduler.tencent.com], resources: [podgroups/status], verbs: [patch]}
    - {apiGroups: [muster.dev], resources: [flavors, nodebookings], verbs: [list, watch]}
    - {apiGroups: [muster.dev], resources: [flavors/status, nodebookings/status], verbs: [patch]}
    # create makes the Queue named default.
    - {apiGroups: [muster.dev], resources: [queues], verbs: [list, watch, create]}
    - {apiGroups: [muster.dev], resources: [queues/status], verbs: [patch]}
    # Some releases of these CRDs have no status subresource.
    - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh]
      resources: [podgroups]
      verbs: [get, list, watch, patch]
    - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh]
      resources: [podgroups/status]
      verbs: [patch]
    - {apiGroups: [scheduling.run.ai, scheduling.k8s.io], resources: [podgroups], verbs: [get, list, watch]}
    - {apiGroups: [scheduling.run.ai, scheduling.k8s.io], resources: [podgroups/status], verbs: [patch]}
    - {apiGroups: [scheduler.grove.io], resources: [podgangs], verbs: [get, list, watch]}
    - {apiGroups: [scheduler.grove.io], resources: [podgangs/status], verbs: [patch]}
    # Other projects' gangs refer to these.
    - {apiGroups: [scheduling.k8s.io], resources: [workloads], verbs: [list, watch]}
    - {apiGroups: [kai.scheduler], resources: [topologies], verbs: [list, watch]}
    - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
    - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  namespace:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [muster], verbs: [get, update, patch]}
# Without these Muster still schedules, but it leaves volumes and DRA devices to kube-scheduler, and gangs can then
# deadlock on devices until their attempts time out.
claims:
  cluster:
    - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
    - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, volumeattachments], verbs: [list, watch]}
    - apiGroups: [resource.k8s.io]
      resources: [resourceclaims, resourceclaimtemplates, deviceclasses, resourceslices]
      verbs: [list, watch]
    # These free the devices of an attempt that is given up. Kubernetes asks for the second from 1.36.
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
  namespace: []
# Without these Muster still schedules, but it derives no gangs from these kinds.
owners:
  cluster:
    - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
    - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch]}
    - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch]}
    - {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [get, list, watch]}
    - {apiGroups: [kubeflow.org], resources: [mpijobs], verbs: [get, list, watch]}
    - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [get, list, watch]}
  namespace: []
# Without these Muster still schedules, but it keeps no record of runs.
records:
  cluster:
    - {apiGroups: [muster.dev], resources: [gangruns], verbs: [list, watch, create, delete]}
    - {apiGroups: [muster.dev], resources: [dailyusages], verbs: [get, list, create, update, delete]}
  namespace:
    # The journal of the runs that have no record yet.
    - {apiGroups: [""], resources: [configmaps], verbs: [create]}
    - apiGroups: [""]
      resources: [configmaps]
      resourceNames: [muster-runs-0, muster-runs-1, muster-runs-2, muster-runs-3, muster-runs-4, muster-runs-5,
        muster-runs-6, muster-runs-7, muster-runs-8, muster-runs-9, muster-runs-10, muster-runs-11,
        muster-runs-12, muster-runs-13, muster-runs-14, muster-runs-15]
      verbs: [get, update]
# To keep the nodes that gangs collect from scale-down, by annotations.
marks:
  cluster:
    - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  namespace: []
provisioning:
  cluster:
    - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [get, list, watch, create, delete]}
    - {apiGroups: [""], resources: [podtemplates], verbs: [list, create, delete]}
  namespace: []
webhooks:
  cluster:
    # For the annotation muster.dev/gang.
    - {apiGroups: [""], resources: [namespaces], verbs: [get]}
    # A Job gets the user of its CronJob.
    - {apiGroups: [batch], resources: [cronjobs], verbs: [get]}
    - apiGroups: [admissionregistration.k8s.io]
      resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
      resourceNames: [muster-webhooks]
      verbs: [get, update]
  namespace:
    - {apiGroups: [""], resources: [secrets], resourceNames: [muster-webhooks], verbs: [get, update]}
workloads:
  cluster:
    - {apiGroups: [fedlearner.k8s.io], resources: [flapps], verbs: [get, list, watch, delete]}
    - {apiGroups: [fedlearner.k8s.io], resources: [flapps/status, flapps/finalizers], verbs: [update]}
    - {apiGroups: [flux-framework.org], resources: [hyperqueues], verbs: [get, list, watch, delete]}
    - {apiGroups: [flux-framework.org], resources: [hyperqueues/status, hyperqueues/finalizers], verbs: [update]}
    - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs], verbs: [get, list, watch, delete]}
    - apiGroups: [kubeflow.org]
      resources: [pytorchjobs/status, pytorchjobs/finalizers, tfjobs/status, tfjobs/finalizers]
      verbs: [update]
    - {apiGroups: [""], resources: [pods], verbs: [create]}
    - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
    # A node's Lease tells a crash from the loss of a peer's node.
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
    - {apiGroups: [""], resources: [services, configmaps, secrets], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, list, watch, create, patch, delete]}
  namespace: []
