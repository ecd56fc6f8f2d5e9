---
# Source: muster/templates/deployment.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: muster
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
value: 1000000000
description: Keeps Muster from being evicted for the pods that it schedules.
---
# Source: muster/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: muster-system
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
    pod-security.kubernetes.io/enforce: restricted

---
# Source: muster/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: muster
  namespace: muster-system
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: muster
      app.kubernetes.io/component: scheduler

---
# Source: muster/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster
  namespace: muster-system
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
---
# Source: muster/templates/webhooks.yaml
apiVersion: v1
kind: Secret
metadata:
  name: muster-webhooks
  namespace: muster-system
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
type: Opaque
---
# Source: muster/templates/deployment.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: muster-kube-scheduler
  namespace: muster-system
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    clientConnection:
      burst: 1000
      qps: 500
    extenders:
    - bindVerb: bind
      filterVerb: filter
      httpTimeout: 90s
      ignorable: false
      nodeCacheCapable: true
      preemptVerb: preempt
      prioritizeVerb: prioritize
      urlPrefix: http://127.0.0.1:8888
      weight: 2
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: true
      resourceName: muster-kube-scheduler
      resourceNamespace: muster-system
      retryPeriod: 500ms
    percentageOfNodesToScore: 10
    podMaxBackoffSeconds: 2
    profiles:
    - schedulerName: muster
---
# Source: muster/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    muster.dev/own-crd: "true"
  name: podgroups.batch.scheduler.tencent.com
spec:
  group: batch.scheduler.tencent.com
  names:
    kind: PodGroup
    plural: podgroups
    shortNames:
    - pg
    - pgs
    singular: podgroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.minMember
      name: Min
      type: integer
    - jsonPath: .status.scheduled
      name: Scheduled
      type: integer
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .status.succeeded
      name: Succeeded
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Scheduled")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Scheduled")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A group of pods, none of which binds until minMember of them
          fit.
        properties:
          spec:
            description: The quorum, and the terms on which it starts.
            properties:
              laterMembers:
                description: |-
                  Members that are created only once others are bound or ready. They count toward minMember, and room is kept
                  for them.
                items:
                  description: Like members, of which some are created late.
                  properties:
                    count:
                      description: How many the gang needs in each replica, those
                        that exist included.
                      format: int32
                      type: integer
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: The labels that they have, and that no other member
                        has.
                      type: object
                    minCreated:
                      description: How many in each replica must exist before the
                        gang starts. The default is 0.
                      format: int32
                      nullable: true
                      type: integer
                    name:
                      description: What messages call them, such as workers.
                      type: string
                    replicaKey:
                      description: The key of a pod label that numbers the replicas
                        from 0.
                      nullable: true
                      type: string
                    replicas:
                      description: How many replicas there are. The default is 1.
                      format: int32
                      nullable: true
                      type: integer
                    template:
                      description: What those that do not exist yet are planned from.
                        They also get matchLabels, and replicaKey.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - count
                  - matchLabels
                  - name
                  - template
                  type: object
                type: array
              maxScheduleTime:
                description: |-
                  How long one attempt may take, from holding room to the last bind, as a Go duration. The default is 60s.
                  On expiry the room is given back and the group tries again later.
                nullable: true
                type: string
              minMember:
                description: How many members must have a place at the same time before
                  any of them binds. At least 1.
                format: int32
                nullable: true
                type: integer
              minParts:
                description: How many of the parts without a parent must be whole.
                  The default is all of them.
                format: int32
                nullable: true
                type: integer
              minResources:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: 'A total for the whole group: at least this much must
                  be free to it before it starts.'
                nullable: true
                type: object
              minRoleMember:
                additionalProperties:
                  format: int32
                  type: integer
                description: How many members of each role the quorum must include.
                  A pod's role is its label muster.dev/role.
                nullable: true
                type: object
              onMemberLoss:
                description: |-
                  What happens to the survivors when lost members are not replaced within 30 seconds: Wait, the default, leaves
                  them running, and Release deletes them so that the group gathers again.
                nullable: true
                type: string
              parts:
                description: Sets of members that have a minimum or a topology of
                  their own. They form a tree.
                items:
                  description: Some of a gang's members.
                  properties:
                    exclusive:
                      description: Each replica shares its value of requireTopology
                        with no other exclusive replica of the gang, of any part.
                      type: boolean
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: The labels of its members. Without any, they are
                        the members of its children, or else those whose role is its
                        name.
                      type: object
                    minMember:
                      description: How many members make a replica whole. The default
                        is 1, or 0 for a part with children.
                      format: int32
                      nullable: true
                      type: integer
                    minParts:
                      description: How many of its children must be whole. The default
                        is all of them.
                      format: int32
                      nullable: true
                      type: integer
                    minReplicas:
                      description: 'How many replicas must be whole. The default is
                        1. The others are optional: each starts whole and is evicted
                        whole.'
                      format: int32
                      nullable: true
                      type: integer
                    name:
                      description: Unique in the group. The annotation muster.dev/role-topology
                        refers to it.
                      type: string
                    parent:
                      description: The part that it lies within.
                      nullable: true
                      type: string
                    preferTopology:
                      description: Keys of node labels. Each replica uses as few values
                        of each as it can, the first mattering most.
                      items:
                        type: string
                      type: array
                    replicaKeys:
                      description: |-
                        Keys of pod labels. Members that agree on all of them are one replica of the part, and the minimums and the
                        topology hold for each replica. A pod that lacks one is not in the part. Without any, the part is one replica.
                      items:
                        type: string
                      type: array
                    requireTopology:
                      description: The key of a node label. Each replica goes to nodes
                        with one value of it.
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                type: array
              priorityClassName:
                description: The PriorityClass that orders the group in the queue.
                  Without it, the highest priority of its members.
                nullable: true
                type: string
            type: object
          status:
            description: Where the group stands.
            nullable: true
            properties:
              backfilled:
                description: The gang started in room reserved for another, and is
                  evicted if it is still there when that room is needed.
                nullable: true
                type: boolean
              cautiousStartTime:
                description: When it starts if all work ahead of it takes as long
                  as the longest of its like runs.
                format: date-time
                nullable: true
                type: string
              closedAttempt:
                description: Members bound by this attempt or an earlier one belong
                  to an earlier run, and are not counted again.
                format: int64
                nullable: true
                type: integer
              committedAttempt:
                description: |-
                  The latest attempt that reached the quorum. A member's annotation muster.dev/attempt names its own attempt, and
                  one bound by a later attempt is released if that attempt cannot be finished.
                format: int64
                nullable: true
                type: integer
              conditions:
                description: |-
                  The condition Scheduled is true once the quorum is bound. While it is false, it says why. While the group is in
                  the queue, StartTimeKnown says why it has an estimatedStartTime or none. MembersWaiting, Restarting,
                  RoomKept and NodesDown exist only while they are true.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition
                        transitioned from one status to another. This should be when
                        the underlying condition changed.  If that is not known, then
                        using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating
                        details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation
                        that the condition was set based upon. For instance, if .metadata.generation
                        is currently 12, but the .status.conditions[x].observedGeneration
                        is 9, the condition is out of date with respect to the current
                        state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating
                        the reason for the condition's last transition. Producers
                        of specific condition types may define expected values and
                        meanings for this field, and whether the values are considered
                        a guaranteed API. The value should be a CamelCase string.
                        This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
              estimateBasis:
                description: Declared if both times rest on declared run times alone,
                  and Learned if on earlier runs too.
                nullable: true
                type: string
              estimatedStartTime:
                description: When the group is likely to start. Absent when that is
                  not known.
                format: date-time
                nullable: true
                type: string
              failed:
                default: 0
                description: Members that have failed, deleted ones included.
                format: int32
                type: integer
              occupiedBy:
                description: The UIDs of the owners of the oldest member that has
                  any, sorted and joined by commas. It locks nobody out.
                nullable: true
                type: string
              phase:
                description: Pending, PreScheduling, Scheduling, Scheduled, Running,
                  Unknown, Finished or Failed.
                nullable: true
                type: string
              queuePosition:
                description: The group's place among those that wait for room, from
                  1. Beyond the first ten it is approximate.
                format: int32
                nullable: true
                type: integer
              roomKeptUntil:
                description: Until when room is kept for the members that come later.
                  Absent unless the group is between two stages.
                format: date-time
                nullable: true
                type: string
              running:
                default: 0
                description: Members that are running now.
                format: int32
                type: integer
              scheduleStartTime:
                description: When the latest attempt to start the group took its room.
                format: date-time
                nullable: true
                type: string
              scheduled:
                default: 0
                description: 'Members that count toward the quorum: bound and neither
                  terminating nor failed, or succeeded.'
                format: int32
                type: integer
              succeeded:
                default: 0
                description: Members that have succeeded, deleted ones included.
                format: int32
                type: integer
              successes:
                description: Successes that still count toward the quorum, by controller.
                  They outlive their pods and a restart of Muster.
                items:
                  description: The members of one controller that have succeeded.
                  properties:
                    controller:
                      description: The controller's UID. Absent for members without
                        one.
                      nullable: true
                      type: string
                    count:
                      description: How many have succeeded.
                      format: int32
                      type: integer
                    role:
                      description: The members' role, if they have one.
                      nullable: true
                      type: string
                  required:
                  - count
                  type: object
                nullable: true
                type: array
              waitingMembers:
                description: Members above the quorum that wait in line. Absent if
                  none does.
                format: int32
                nullable: true
                type: integer
              waitingSince:
                description: When the group's present wait began. Among groups of
                  equal priority, the one that has waited longest goes first.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: PodGroup
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: muster/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    muster.dev/own-crd: "true"
  name: queues.muster.dev
spec:
  group: muster.dev
  names:
    kind: Queue
    plural: queues
    singular: queue
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.parent
      name: Parent
      type: string
    - jsonPath: .status.waitingGangs
      name: Waiting
      type: integer
    - jsonPath: .status.runningGangs
      name: Running
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.weight
      name: Weight
      priority: 1
      type: integer
    - jsonPath: .status.guaranteed
      name: Guaranteed
      priority: 1
      type: string
    - jsonPath: .spec.limit
      name: Limit
      priority: 1
      type: string
    - jsonPath: .status.used
      name: Used
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="OverLimit")].status
      name: OverLimit
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A share of the cluster. A gang joins it with the label muster.dev/queue.
        properties:
          spec:
            description: What the queue is promised, what it may not exceed, and who
              may use it.
            properties:
              flavors:
                additionalProperties:
                  description: A queue's quota on the nodes of one Flavor.
                  properties:
                    guaranteed:
                      additionalProperties:
                        x-kubernetes-preserve-unknown-fields: true
                      description: What the queue can always get there, by resource.
                      nullable: true
                      type: object
                    limit:
                      additionalProperties:
                        x-kubernetes-preserve-unknown-fields: true
                      description: The most that it may use there, by resource. A
                        resource that is not named is unlimited.
                      nullable: true
                      type: object
                  type: object
                description: What it is guaranteed and limited to on the nodes of
                  each Flavor, by the Flavor's name. The totals apply too.
                nullable: true
                type: object
              guaranteed:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: What the queue can always get, by resource. It is lent
                  while idle, and reclaimed by evicting the borrowers.
                nullable: true
                type: object
              limit:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: The most that the queue and those below it may use, by
                  resource. A resource that is not named is unlimited.
                nullable: true
                type: object
              maxPriority:
                description: |-
                  The highest priority that a gang here or below has, whatever class it names. Where it is set, a PodGroup's own
                  class also counts for evicting, up to this.
                format: int32
                nullable: true
                type: integer
              maxRuntime:
                description: The declared run time of the gangs here or below that
                  give none, or a longer one. Such as 12h or 7d.
                nullable: true
                type: string
              namespaces:
                description: The namespaces whose gangs may use it. Without the field,
                  all may; with an empty list, none.
                items:
                  type: string
                nullable: true
                type: array
              order:
                description: |-
                  Which gang of one priority goes first: Age, or ShortestFirst for the least expected work until a gang has waited
                  a day. Without it, as in the Queue above, and else Age.
                nullable: true
                type: string
              parent:
                description: The Queue above this one. What is used here counts there
                  too, and its limit and namespaces apply here.
                nullable: true
                type: string
              perUserLimit:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: The most that one user may use here and below, by resource.
                  Where the user is not known, the namespace stands in.
                nullable: true
                type: object
              usageHalfLife:
                description: |-
                  Recent use then counts in the order of this queue, of those below it and of their users. Use of this long ago
                  counts half. Such as 12h or 7d.
                nullable: true
                type: string
              weight:
                description: Its share of idle room, against its siblings'. At least
                  1, which is the default.
                format: int32
                nullable: true
                type: integer
            type: object
          status:
            description: Where the queue stands. Every figure includes the queues
              below it.
            nullable: true
            properties:
              conditions:
                description: |-
                  Ready is false, and says why, while no gang can use the queue. Overpromised is true while its children are
                  guaranteed more than it has, OverLimit while it uses more than a limit allows, and FlavorsMissing while it names
                  a Flavor that does not exist.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition
                        transitioned from one status to another. This should be when
                        the underlying condition changed.  If that is not known, then
                        using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating
                        details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation
                        that the condition was set based upon. For instance, if .metadata.generation
                        is currently 12, but the .status.conditions[x].observedGeneration
                        is 9, the condition is out of date with respect to the current
                        state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating
                        the reason for the condition's last transition. Producers
                        of specific condition types may define expected values and
                        meanings for this field, and whether the values are considered
                        a guaranteed API. The value should be a CamelCase string.
                        This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
              flavors:
                additionalProperties:
                  description: Where a queue stands on the nodes of one Flavor.
                  properties:
                    guaranteed:
                      additionalProperties:
                        type: string
                      description: The guarantee in force there.
                      nullable: true
                      type: object
                    used:
                      additionalProperties:
                        type: string
                      description: What its pods there request.
                      nullable: true
                      type: object
                  type: object
                description: By name, each Flavor that it uses or has a quota on.
                nullable: true
                type: object
              guaranteed:
                additionalProperties:
                  type: string
                description: 'The guarantee in force: its own, or else its children''s
                  in sum, and at least the sum over its flavors.'
                nullable: true
                type: object
              runningGangs:
                default: 0
                description: Gangs whose quorum is bound.
                format: int32
                type: integer
              runningPods:
                default: 0
                description: Pods in no gang that are bound or have room held.
                format: int32
                type: integer
              server:
                description: 'Only on the Queue named default: the flags of muster
                  serve that its other commands follow.'
                nullable: true
                properties:
                  autoGangs:
                    default: false
                    description: Whether it has --auto-gangs.
                    type: boolean
                  ownerKinds:
                    default: []
                    description: Each --owner-kind.
                    items:
                      type: string
                    type: array
                type: object
              used:
                additionalProperties:
                  type: string
                description: What its pods request, of those that are bound or have
                  room held.
                nullable: true
                type: object
              userCount:
                default: 0
                description: How many users use something, listed or not.
                format: int32
                type: integer
              users:
                description: The ten users with the largest share of the cluster,
                  largest first.
                items:
                  description: What one user uses in a queue.
                  properties:
                    name:
                      description: The user, or namespace:NAME for the pods whose
                        user is not known.
                      type: string
                    used:
                      additionalProperties:
                        type: string
                      default: {}
                      description: What their pods request.
                      type: object
                  required:
                  - name
                  type: object
                nullable: true
                type: array
              waitingGangs:
                default: 0
                description: Gangs that wait, for any reason.
                format: int32
                type: integer
              waitingMembers:
                default: 0
                description: Members above their gang's quorum that wait.
                format: int32
                type: integer
              waitingPods:
                default: 0
                description: Pods in no gang that wait.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: Queue
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: muster/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    muster.dev/own-crd: "true"
  name: flavors.muster.dev
spec:
  group: muster.dev
  names:
    kind: Flavor
    plural: flavors
    singular: flavor
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.conditions[?(@.type=="Overlapping")].status
      name: Overlapping
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.nodeLabels
      name: Labels
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A set of nodes, such as one GPU model or spot. A Queue can have
          a guarantee and a limit for each.
        properties:
          spec:
            description: Which nodes are of this flavor.
            properties:
              nodeLabels:
                additionalProperties:
                  type: string
                default: {}
                description: The labels that its nodes have. Without any, it has every
                  node.
                type: object
            type: object
          status:
            description: Where the flavor stands.
            nullable: true
            properties:
              allocatable:
                additionalProperties:
                  type: string
                description: What those nodes have in all.
                nullable: true
                type: object
              conditions:
                description: |-
                  Ready is false, and says why, while the spec is invalid. Overlapping is true while another Flavor has some of
                  its nodes.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition
                        transitioned from one status to another. This should be when
                        the underlying condition changed.  If that is not known, then
                        using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating
                        details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation
                        that the condition was set based upon. For instance, if .metadata.generation
                        is currently 12, but the .status.conditions[x].observedGeneration
                        is 9, the condition is out of date with respect to the current
                        state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating
                        the reason for the condition's last transition. Producers
                        of specific condition types may define expected values and
                        meanings for this field, and whether the values are considered
                        a guaranteed API. The value should be a CamelCase string.
                        This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
              nodes:
                default: 0
                description: How many nodes it selects.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: Flavor
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: muster/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    muster.dev/own-crd: "true"
  name: nodebookings.muster.dev
spec:
  group: muster.dev
  names:
    kind: NodeBooking
    plural: nodebookings
    singular: nodebooking
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.start
      name: Start
      type: string
    - jsonPath: .spec.end
      name: End
      type: string
    - jsonPath: .spec.queue
      name: Queue
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.stillRunningCount
      name: Still running
      type: integer
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Nodes that are set aside for a time. Only work that is expected
          to end before then starts on them.
        properties:
          spec:
            description: Which nodes are set aside, when, and for whom.
            properties:
              end:
                description: Time is a wrapper around time.Time which supports correct
                  marshaling to YAML and JSON.  Wrappers are provided for many of
                  the factory methods that the time package offers.
                format: date-time
                type: string
              nodeSelector:
                additionalProperties:
                  type: string
                description: The labels that the nodes have. An empty map selects
                  every node.
                type: object
              queue:
                description: The Queue whose gangs, and those of the queues below
                  it, may use the nodes. Without it nobody's may.
                nullable: true
                type: string
              start:
                description: Time is a wrapper around time.Time which supports correct
                  marshaling to YAML and JSON.  Wrappers are provided for many of
                  the factory methods that the time package offers.
                format: date-time
                type: string
            required:
            - end
            - nodeSelector
            - start
            type: object
          status:
            description: Where the booking stands.
            nullable: true
            properties:
              message:
                default: ""
                description: Why it is invalid, or does not do what it seems to.
                type: string
              nodes:
                default: 0
                description: How many nodes it selects.
                format: int32
                type: integer
              observedGeneration:
                default: 0
                format: int64
                type: integer
              phase:
                default: ""
                description: Upcoming, Active, Ended or Invalid.
                type: string
              stillRunning:
                default: []
                description: The first hundred of those.
                items:
                  description: A gang, or a pod that is in none.
                  properties:
                    expectedEndTime:
                      description: When its declared time is up, or else the longest
                        like run would have ended. Absent if that is not known.
                      format: date-time
                      nullable: true
                      type: string
                    kind:
                      description: PodGroup or Pod.
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                  required:
                  - kind
                  - name
                  - namespace
                  type: object
                type: array
              stillRunningCount:
                default: 0
                description: |-
                  How many gangs and other pods are expected to be on those nodes at the start, or are there now that it has
                  started. None is evicted.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: NodeBooking
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: muster/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    muster.dev/own-crd: "true"
  name: gangruns.muster.dev
spec:
  group: muster.dev
  names:
    kind: GangRun
    plural: gangruns
    singular: gangrun
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.podGroup
      name: Group
      type: string
    - jsonPath: .spec.user
      name: User
      type: string
    - jsonPath: .spec.queue
      name: Queue
      type: string
    - jsonPath: .spec.members
      name: Members
      type: integer
    - jsonPath: .spec.outcome
      name: Outcome
      type: string
    - jsonPath: .spec.endTime
      name: Ended
      type: date
    - jsonPath: .spec.cause
      name: Cause
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The record of one run of a gang that has ended. Muster writes
          it, and it outlives the workload.
        properties:
          spec:
            description: What ran, for whom, where, when, and how it ended.
            properties:
              cause:
                description: Why it ended so, in words.
                nullable: true
                type: string
              endTime:
                description: MicroTime is version of Time with microsecond level precision.
                format: date-time
                type: string
              endTimeEstimated:
                description: Muster was not running when it ended, and endTime is
                  the last time at which it is known to have run.
                type: boolean
              evictedBy:
                description: The gang or pod that it was evicted for.
                nullable: true
                type: string
              imageHash:
                description: A hash of its members' images, in hexadecimal.
                type: string
              maxRuntime:
                description: Its declared run time, as a Go duration.
                nullable: true
                type: string
              memberResources:
                additionalProperties:
                  type: string
                description: The most that one member requested of each resource.
                type: object
              members:
                description: The most members that were bound at one time.
                format: int32
                type: integer
              minMember:
                description: Its quorum.
                format: int32
                type: integer
              nodeSelector:
                additionalProperties:
                  type: string
                description: The node selector of its members, if they all had the
                  same.
                type: object
              nodes:
                description: The nodes that it ran on, or the first of very many.
                items:
                  type: string
                type: array
              outcome:
                description: Succeeded, Failed, Evicted, Released or Deleted.
                type: string
              podGroup:
                description: The name of the gang's PodGroup.
                type: string
              priority:
                default: 0
                format: int32
                type: integer
              queue:
                type: string
              resourceHours:
                additionalProperties:
                  format: double
                  type: number
                description: |-
                  What it requested over its whole run, in CPUs, bytes or devices times hours. Absent if that is within 1% of
                  resources times its length.
                type: object
              resources:
                additionalProperties:
                  type: string
                description: What those members requested together.
                type: object
              startTime:
                description: MicroTime is version of Time with microsecond level precision.
                format: date-time
                type: string
              stem:
                description: The workload's name without what differs from run to
                  run. Runs that share it are taken to be alike.
                type: string
              submitTime:
                description: When its wait began.
                format: date-time
                type: string
              user:
                description: Who submitted it, from the annotation muster.dev/user.
                  Absent if that is not known.
                nullable: true
                type: string
              workload:
                description: What owned its pods. Absent for bare pods.
                nullable: true
                properties:
                  kind:
                    type: string
                  name:
                    type: string
                required:
                - kind
                - name
                type: object
            required:
            - endTime
            - memberResources
            - members
            - minMember
            - nodes
            - outcome
            - podGroup
            - queue
            - resources
            - startTime
            - submitTime
            type: object
        required:
        - spec
        title: GangRun
        type: object
    served: true
    storage: true
---
# Source: muster/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    muster.dev/own-crd: "true"
  name: dailyusages.muster.dev
spec:
  group: muster.dev
  names:
    kind: DailyUsage
    plural: dailyusages
    singular: dailyusage
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.date
      name: Date
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What a namespace's gangs used on one day, from the GangRuns that
          are no longer kept. Muster writes it.
        properties:
          spec:
            description: One namespace's totals for one day.
            properties:
              date:
                description: |-
                  The day in UTC, as 2026-01-31. Or a month, as 2026-01: that includes all its days, so a reader must skip the
                  DailyUsages that are left of those.
                type: string
              folded:
                description: GangRuns that are counted here and may still exist. A
                  reader must not count their part of this day again.
                items:
                  type: string
                type: array
              totals:
                default: []
                items:
                  description: The totals of one user in one queue.
                  properties:
                    evictions:
                      default: 0
                      description: The runs that were evicted on this day.
                      format: int64
                      type: integer
                    longestWaitSeconds:
                      default: 0
                      format: double
                      type: number
                    lostResourceHours:
                      additionalProperties:
                        format: double
                        type: number
                      description: The part of that which belongs to runs that were
                        evicted.
                      type: object
                    queue:
                      type: string
                    resourceHours:
                      additionalProperties:
                        format: double
                        type: number
                      default: {}
                      description: 'By resource: what was requested, in CPUs, bytes
                        or devices, times the hours of this day for which it was held.'
                      type: object
                    runs:
                      default: 0
                      description: The runs that started on this day, their waits
                        in all, and the longest of those.
                      format: int64
                      type: integer
                    user:
                      description: Absent if the user is not known.
                      nullable: true
                      type: string
                    waitSeconds:
                      default: 0
                      format: double
                      type: number
                  required:
                  - queue
                  type: object
                type: array
            required:
            - date
            type: object
        required:
        - spec
        title: DailyUsage
        type: object
    served: true
    storage: true

---
# Source: muster/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - ""
    resources:
    - nodes
    - namespaces
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - get
    - list
    - watch
    - patch
    - delete
  - apiGroups:
    - ""
    resources:
    - pods/binding
    - events
    verbs:
    - create
  - apiGroups:
    - ""
    resources:
    - pods/status
    verbs:
    - patch
  - apiGroups:
    - scheduling.k8s.io
    resources:
    - priorityclasses
    verbs:
    - list
    - watch
  - apiGroups:
    - policy
    resources:
    - poddisruptionbudgets
    verbs:
    - list
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs
    - cronjobs
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - deployments
    - replicasets
    - statefulsets
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - replicasets/scale
    verbs:
    - patch
  - apiGroups:
    - batch.scheduler.tencent.com
    resources:
    - podgroups
    verbs:
    - get
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - batch.scheduler.tencent.com
    resources:
    - podgroups/status
    verbs:
    - patch
  - apiGroups:
    - muster.dev
    resources:
    - flavors
    - nodebookings
    verbs:
    - list
    - watch
  - apiGroups:
    - muster.dev
    resources:
    - flavors/status
    - nodebookings/status
    verbs:
    - patch
  - apiGroups:
    - muster.dev
    resources:
    - queues
    verbs:
    - list
    - watch
    - create
  - apiGroups:
    - muster.dev
    resources:
    - queues/status
    verbs:
    - patch
  - apiGroups:
    - scheduling.x-k8s.io
    - scheduling.sigs.k8s.io
    - scheduling.volcano.sh
    resources:
    - podgroups
    verbs:
    - get
    - list
    - watch
    - patch
  - apiGroups:
    - scheduling.x-k8s.io
    - scheduling.sigs.k8s.io
    - scheduling.volcano.sh
    resources:
    - podgroups/status
    verbs:
    - patch
  - apiGroups:
    - scheduling.run.ai
    - scheduling.k8s.io
    resources:
    - podgroups
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - scheduling.run.ai
    - scheduling.k8s.io
    resources:
    - podgroups/status
    verbs:
    - patch
  - apiGroups:
    - scheduler.grove.io
    resources:
    - podgangs
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - scheduler.grove.io
    resources:
    - podgangs/status
    verbs:
    - patch
  - apiGroups:
    - scheduling.k8s.io
    resources:
    - workloads
    verbs:
    - list
    - watch
  - apiGroups:
    - kai.scheduler
    resources:
    - topologies
    verbs:
    - list
    - watch
  - apiGroups:
    - topology.volcano.sh
    resources:
    - hypernodes
    verbs:
    - list
    - watch
  - apiGroups:
    - apiextensions.k8s.io
    resources:
    - customresourcedefinitions
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - persistentvolumeclaims
    - persistentvolumes
    verbs:
    - list
    - watch
  - apiGroups:
    - storage.k8s.io
    resources:
    - storageclasses
    - csinodes
    - volumeattachments
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaims
    - resourceclaimtemplates
    - deviceclasses
    - resourceslices
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaims/status
    - resourceclaims/binding
    verbs:
    - patch
  - apiGroups:
    - jobset.x-k8s.io
    resources:
    - jobsets
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - trainer.kubeflow.org
    resources:
    - trainjobs
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - leaderworkerset.x-k8s.io
    resources:
    - leaderworkersets
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - ray.io
    resources:
    - rayclusters
    - rayjobs
    - rayservices
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - kubeflow.org
    resources:
    - mpijobs
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - sparkoperator.k8s.io
    resources:
    - sparkapplications
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - muster.dev
    resources:
    - gangruns
    verbs:
    - list
    - watch
    - create
    - delete
  - apiGroups:
    - muster.dev
    resources:
    - dailyusages
    verbs:
    - get
    - list
    - create
    - update
    - delete
  - apiGroups:
    - ""
    resources:
    - namespaces
    verbs:
    - get
  - apiGroups:
    - batch
    resources:
    - cronjobs
    verbs:
    - get
  - apiGroups:
    - admissionregistration.k8s.io
    resourceNames:
    - muster-webhooks
    resources:
    - mutatingwebhookconfigurations
    - validatingwebhookconfigurations
    verbs:
    - get
    - update
  - apiGroups:
    - fedlearner.k8s.io
    resources:
    - flapps
    verbs:
    - get
    - list
    - watch
    - delete
  - apiGroups:
    - fedlearner.k8s.io
    resources:
    - flapps/status
    - flapps/finalizers
    verbs:
    - update
  - apiGroups:
    - flux-framework.org
    resources:
    - hyperqueues
    verbs:
    - get
    - list
    - watch
    - delete
  - apiGroups:
    - flux-framework.org
    resources:
    - hyperqueues/status
    - hyperqueues/finalizers
    verbs:
    - update
  - apiGroups:
    - kubeflow.org
    resources:
    - pytorchjobs
    - tfjobs
    verbs:
    - get
    - list
    - watch
    - delete
  - apiGroups:
    - kubeflow.org
    resources:
    - pytorchjobs/status
    - pytorchjobs/finalizers
    - tfjobs/status
    - tfjobs/finalizers
    verbs:
    - update
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - create
  - apiGroups:
    - ""
    resources:
    - resourcequotas
    verbs:
    - list
    - watch
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - get
  - apiGroups:
    - ""
    resources:
    - services
    - configmaps
    - secrets
    verbs:
    - get
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - networking.k8s.io
    resources:
    - ingresses
    verbs:
    - get
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - autoscaling
    resources:
    - horizontalpodautoscalers
    verbs:
    - get
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - get
    - patch
---
# Source: muster/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "muster"}
subjects:
  - kind: ServiceAccount
    name: muster
    namespace: muster-system
---
# Source: muster/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-kube-scheduler
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
  - kind: ServiceAccount
    name: muster
    namespace: muster-system
---
# Source: muster/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-volume-scheduler
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects:
  - kind: ServiceAccount
    name: muster
    namespace: muster-system
---
# Source: muster/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: muster
  namespace: muster-system
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - create
  - apiGroups:
    - coordination.k8s.io
    resourceNames:
    - muster
    resources:
    - leases
    verbs:
    - get
    - update
    - patch
  - apiGroups:
    - ""
    resources:
    - configmaps
    verbs:
    - create
  - apiGroups:
    - ""
    resourceNames:
    - muster-runs-0
    - muster-runs-1
    - muster-runs-2
    - muster-runs-3
    - muster-runs-4
    - muster-runs-5
    - muster-runs-6
    - muster-runs-7
    - muster-runs-8
    - muster-runs-9
    - muster-runs-10
    - muster-runs-11
    - muster-runs-12
    - muster-runs-13
    - muster-runs-14
    - muster-runs-15
    resources:
    - configmaps
    verbs:
    - get
    - update
  - apiGroups:
    - ""
    resourceNames:
    - muster-webhooks
    resources:
    - secrets
    verbs:
    - get
    - update
  - apiGroups:
    - coordination.k8s.io
    resourceNames:
    - muster-kube-scheduler
    resources:
    - leases
    verbs:
    - get
    - update
---
# Source: muster/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: muster
  namespace: muster-system
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster}
subjects:
  - kind: ServiceAccount
    name: muster
    namespace: muster-system

---
# Source: muster/templates/network.yaml
apiVersion: v1
kind: Service
metadata:
  name: muster-metrics
  namespace: muster-system
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: metrics
spec:
  selector:
    app.kubernetes.io/name: muster
    app.kubernetes.io/component: scheduler
  ports:
    - {name: metrics, port: 9090, targetPort: 9090}
---
# Source: muster/templates/network.yaml
apiVersion: v1
kind: Service
metadata:
  name: muster-webhooks
  namespace: muster-system
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: webhooks
spec:
  selector:
    app.kubernetes.io/name: muster
    app.kubernetes.io/component: scheduler
  ports:
    - {name: webhooks, port: 443, targetPort: 9443}

---
# Source: muster/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster
  namespace: muster-system
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: muster
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/component: scheduler
        app.kubernetes.io/name: muster
      annotations:
        checksum/scheduler-config: "40a8c6b0ac9103f7907dd9865db225f454d26920a636111bda73020cfb7a26e0"
        kubectl.kubernetes.io/default-container: muster
    spec:
      schedulerName: default-scheduler
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      serviceAccountName: muster
      priorityClassName: muster
      terminationGracePeriodSeconds: 40
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: scheduler
                  app.kubernetes.io/name: muster
              topologyKey: kubernetes.io/hostname
            weight: 100
      # As a sidecar, Muster is ready before its kube-scheduler starts, and stops after it.
      initContainers:
        - name: muster
          restartPolicy: Always
          image: "muster:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --wait-for-api-server
            - --listen=127.0.0.1:8888
            - --metrics-listen=0.0.0.0:9090
            - --dashboard-listen=127.0.0.1:9091
            - --scheduler-name=muster
            - --webhook-listen=0.0.0.0:9443
            - --webhook-service=muster-webhooks:443
          ports:
            - {name: metrics, containerPort: 9090}
            - {name: webhooks, containerPort: 9443}
          startupProbe:
            httpGet: {path: /readyz, port: 9090}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: 9090}
            timeoutSeconds: 5
            # A Muster that hangs will not drain, and the kubelet stops nothing else in the pod while it waits for that.
            terminationGracePeriodSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: 9090}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: kube-scheduler
          image: "registry.k8s.io/kube-scheduler:v1.34.3"
          imagePullPolicy: IfNotPresent
          command: [kube-scheduler]
          args:
            - --config=/etc/kube-scheduler/config.yaml
            - --secure-port=0
          # This probes Muster: a kube-scheduler whose Muster is down must give up its Lease to the other replica.
          livenessProbe:
            httpGet: {path: /healthz, port: 9090}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 4
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scheduler-config, mountPath: /etc/kube-scheduler, readOnly: true}
      volumes:
        - name: scheduler-config
          configMap: {name: muster-kube-scheduler}
---
# Source: muster/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: muster-webhooks
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
---
# Source: muster/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: muster-webhooks
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"

---
# Source: muster/templates/flowschema.yaml
# The Leases get the API priority of the control plane's own, so that a flood of other requests cannot end a term.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: muster-leader-election
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/version: "0.1.0"
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: muster, namespace: "muster-system"}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update, patch]
          namespaces: ["muster-system"]
