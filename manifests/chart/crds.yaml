---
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
        description: A group of pods, none of which binds until minMember of them fit.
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
                      description: How many the gang needs in each replica, those that exist included.
                      format: int32
                      type: integer
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: The labels that they have, and that no other member has.
                      type: object
                    minCreated:
                      description: How many in each replica must exist before the gang starts. The default is 0.
                      format: int32
                      nullable: true
                      type: integer
                    name:
                      description: What messages call them, such as workers.
                      type: string
                    replicaKey:
                      description: The key of a pod label that numbers the replicas from 0.
                      nullable: true
                      type: string
                    replicas:
                      description: How many replicas there are. The default is 1.
                      format: int32
                      nullable: true
                      type: integer
                    template:
                      description: >-
                        What those that do not exist yet are planned from. They also get matchLabels,
                        and replicaKey.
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
                description: >-
                  How many members must have a place at the same time before any of them binds.
                  At least 1.
                format: int32
                nullable: true
                type: integer
              minParts:
                description: >-
                  How many of the parts without a parent must be whole. The default is all of
                  them.
                format: int32
                nullable: true
                type: integer
              minResources:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: "A total for the whole group: at least this much must be free to it before it starts."
                nullable: true
                type: object
              minRoleMember:
                additionalProperties:
                  format: int32
                  type: integer
                description: >-
                  How many members of each role the quorum must include. A pod's role is its
                  label muster.dev/role.
                nullable: true
                type: object
              onMemberLoss:
                description: |-
                  What happens to the survivors when lost members are not replaced within 30 seconds: Wait, the default, leaves
                  them running, and Release deletes them so that the group gathers again.
                nullable: true
                type: string
              parts:
                description: >-
                  Sets of members that have a minimum or a topology of their own. They form a
                  tree.
                items:
                  description: Some of a gang's members.
                  properties:
                    exclusive:
                      description: >-
                        Each replica shares its value of requireTopology with no other exclusive
                        replica of the gang, of any part.
                      type: boolean
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: >-
                        The labels of its members. Without any, they are the members of its children,
                        or else those whose role is its name.
                      type: object
                    minMember:
                      description: >-
                        How many members make a replica whole. The default is 1, or 0 for a part with
                        children.
                      format: int32
                      nullable: true
                      type: integer
                    minParts:
                      description: How many of its children must be whole. The default is all of them.
                      format: int32
                      nullable: true
                      type: integer
                    minReplicas:
                      description: "How many replicas must be whole. The default is 1. The others are optional: each starts whole and is evicted whole."
                      format: int32
                      nullable: true
                      type: integer
                    name:
                      description: Unique in the group. The annotation muster.dev/role-topology refers to it.
                      type: string
                    parent:
                      description: The part that it lies within.
                      nullable: true
                      type: string
                    preferTopology:
                      description: >-
                        Keys of node labels. Each replica uses as few values of each as it can, the
                        first mattering most.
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
                      description: The key of a node label. Each replica goes to nodes with one value of it.
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                type: array
              priorityClassName:
                description: >-
                  The PriorityClass that orders the group in the queue. Without it, the highest
                  priority of its members.
                nullable: true
                type: string
            type: object
          status:
            description: Where the group stands.
            nullable: true
            properties:
              backfilled:
                description: >-
                  The gang started in room reserved for another, and is evicted if it is still
                  there when that room is needed.
                nullable: true
                type: boolean
              cautiousStartTime:
                description: >-
                  When it starts if all work ahead of it takes as long as the longest of its like
                  runs.
                format: date-time
                nullable: true
                type: string
              closedAttempt:
                description: >-
                  Members bound by this attempt or an earlier one belong to an earlier run, and
                  are not counted again.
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
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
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
                description: >-
                  Declared if both times rest on declared run times alone, and Learned if on
                  earlier runs too.
                nullable: true
                type: string
              estimatedStartTime:
                description: When the group is likely to start. Absent when that is not known.
                format: date-time
                nullable: true
                type: string
              failed:
                default: 0
                description: Members that have failed, deleted ones included.
                format: int32
                type: integer
              occupiedBy:
                description: >-
                  The UIDs of the owners of the oldest member that has any, sorted and joined by
                  commas. It locks nobody out.
                nullable: true
                type: string
              phase:
                description: >-
                  Pending, PreScheduling, Scheduling, Scheduled, Running, Unknown, Finished or
                  Failed.
                nullable: true
                type: string
              queuePosition:
                description: >-
                  The group's place among those that wait for room, from 1. Beyond the first ten
                  it is approximate.
                format: int32
                nullable: true
                type: integer
              roomKeptUntil:
                description: >-
                  Until when room is kept for the members that come later. Absent unless the
                  group is between two stages.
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
                description: "Members that count toward the quorum: bound and neither terminating nor failed, or succeeded."
                format: int32
                type: integer
              succeeded:
                default: 0
                description: Members that have succeeded, deleted ones included.
                format: int32
                type: integer
              successes:
                description: >-
                  Successes that still count toward the quorum, by controller. They outlive their
                  pods and a restart of Muster.
                items:
                  description: The members of one controller that have succeeded.
                  properties:
                    controller:
                      description: The controller's UID. Absent for members without one.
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
                description: Members above the quorum that wait in line. Absent if none does.
                format: int32
                nullable: true
                type: integer
              waitingSince:
                description: >-
                  When the group's present wait began. Among groups of equal priority, the one
                  that has waited longest goes first.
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
            description: What the queue is promised, what it may not exceed, and who may use it.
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
                      description: >-
                        The most that it may use there, by resource. A resource that is not named is
                        unlimited.
                      nullable: true
                      type: object
                  type: object
                description: >-
                  What it is guaranteed and limited to on the nodes of each Flavor, by the
                  Flavor's name. The totals apply too.
                nullable: true
                type: object
              guaranteed:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: >-
                  What the queue can always get, by resource. It is lent while idle, and
                  reclaimed by evicting the borrowers.
                nullable: true
                type: object
              limit:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: >-
                  The most that the queue and those below it may use, by resource. A resource
                  that is not named is unlimited.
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
                description: >-
                  The declared run time of the gangs here or below that give none, or a longer
                  one. Such as 12h or 7d.
                nullable: true
                type: string
              namespaces:
                description: >-
                  The namespaces whose gangs may use it. Without the field, all may; with an
                  empty list, none.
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
                description: >-
                  The Queue above this one. What is used here counts there too, and its limit and
                  namespaces apply here.
                nullable: true
                type: string
              perUserLimit:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: >-
                  The most that one user may use here and below, by resource. Where the user is
                  not known, the namespace stands in.
                nullable: true
                type: object
              usageHalfLife:
                description: |-
                  Recent use then counts in the order of this queue, of those below it and of their users. Use of this long ago
                  counts half. Such as 12h or 7d.
                nullable: true
                type: string
              weight:
                description: Its share of idle room, against its siblings'. At least 1, which is the default.
                format: int32
                nullable: true
                type: integer
            type: object
          status:
            description: Where the queue stands. Every figure includes the queues below it.
            nullable: true
            properties:
              conditions:
                description: |-
                  Ready is false, and says why, while no gang can use the queue. Overpromised is true while its children are
                  guaranteed more than it has, OverLimit while it uses more than a limit allows, and FlavorsMissing while it names
                  a Flavor that does not exist.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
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
                description: "The guarantee in force: its own, or else its children's in sum, and at least the sum over its flavors."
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
                description: "Only on the Queue named default: the flags of muster serve that its other commands follow."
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
                description: What its pods request, of those that are bound or have room held.
                nullable: true
                type: object
              userCount:
                default: 0
                description: How many users use something, listed or not.
                format: int32
                type: integer
              users:
                description: The ten users with the largest share of the cluster, largest first.
                items:
                  description: What one user uses in a queue.
                  properties:
                    name:
                      description: The user, or namespace:NAME for the pods whose user is not known.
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
        description: >-
          A set of nodes, such as one GPU model or spot. A Queue can have a guarantee and
          a limit for each.
        properties:
          spec:
            description: Which nodes are of this flavor.
            properties:
              nodeLabels:
                additionalProperties:
                  type: string
                default: {}
                description: The labels that its nodes have. Without any, it has every node.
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
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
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
        description: >-
          Nodes that are set aside for a time. Only work that is expected to end before
          then starts on them.
        properties:
          spec:
            description: Which nodes are set aside, when, and for whom.
            properties:
              end:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                type: string
              nodeSelector:
                additionalProperties:
                  type: string
                description: The labels that the nodes have. An empty map selects every node.
                type: object
              queue:
                description: >-
                  The Queue whose gangs, and those of the queues below it, may use the nodes.
                  Without it nobody's may.
                nullable: true
                type: string
              start:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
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
                      description: >-
                        When its declared time is up, or else the longest like run would have ended.
                        Absent if that is not known.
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
        description: >-
          The record of one run of a gang that has ended. Muster writes it, and it
          outlives the workload.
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
                description: >-
                  Muster was not running when it ended, and endTime is the last time at which it
                  is known to have run.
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
                description: The node selector of its members, if they all had the same.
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
                description: >-
                  The workload's name without what differs from run to run. Runs that share it
                  are taken to be alike.
                type: string
              submitTime:
                description: When its wait began.
                format: date-time
                type: string
              user:
                description: >-
                  Who submitted it, from the annotation muster.dev/user. Absent if that is not
                  known.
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
        description: >-
          What a namespace's gangs used on one day, from the GangRuns that are no longer
          kept. Muster writes it.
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
                description: >-
                  GangRuns that are counted here and may still exist. A reader must not count
                  their part of this day again.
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
                      default: 0.0
                      format: double
                      type: number
                    lostResourceHours:
                      additionalProperties:
                        format: double
                        type: number
                      description: The part of that which belongs to runs that were evicted.
                      type: object
                    queue:
                      type: string
                    resourceHours:
                      additionalProperties:
                        format: double
                        type: number
                      default: {}
                      description: "By resource: what was requested, in CPUs, bytes or devices, times the hours of this day for which it was held."
                      type: object
                    runs:
                      default: 0
                      description: The runs that started on this day, their waits in all, and the longest of those.
                      format: int64
                      type: integer
                    user:
                      description: Absent if the user is not known.
                      nullable: true
                      type: string
                    waitSeconds:
                      default: 0.0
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
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: unapproved, the group name is Fedlearner's
  labels:
    muster.dev/own-crd: "true"
  name: flapps.fedlearner.k8s.io
spec:
  group: fedlearner.k8s.io
  names:
    kind: FLApp
    plural: flapps
    singular: flapp
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.appState
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Start
      type: date
    - jsonPath: .status.completionTime
      name: End
      type: date
    - jsonPath: .status.conditions[?(@.status=="False")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One party's side of a federated learning job, run as a gang.
        properties:
          spec:
            description: This party's share of the job, and how to reach the other parties.
            properties:
              activeDeadlineSeconds:
                description: The app fails this long after status.startTime. Time in the queue counts.
                format: int64
                nullable: true
                type: integer
              backoffLimit:
                description: >-
                  How many pod failures the app survives. The default is 5. Preemption and node
                  loss do not count.
                format: int32
                nullable: true
                type: integer
              cleanPodPolicy:
                description: >-
                  None keeps pods, Services, ConfigMaps and the Ingress when the app ends. The
                  default, All, deletes them.
                nullable: true
                type: string
              flReplicaSpecs:
                additionalProperties:
                  description: The replicas of one type.
                  properties:
                    chiefResources:
                      description: Replaces the main container's resources at index 0.
                      nullable: true
                      properties:
                        limits:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: The most that the container may use.
                          type: object
                        requests:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: >-
                            What is set aside for the container. A resource with only a limit requests that
                            much.
                          type: object
                      type: object
                    pair:
                      description: Whether each replica is paired with one of a peer's.
                      nullable: true
                      type: boolean
                    replicas:
                      description: How many. The default is 1 if the type is paired, else 0.
                      format: int32
                      nullable: true
                      type: integer
                    restartPolicy:
                      description: "Always, OnFailure (the default), Never, or ExitCode: 1 to 127 fail the app, 128 to 255 are retried."
                      nullable: true
                      type: string
                    template:
                      description: The pod. Its main container is the one named tensorflow, else the first.
                      nullable: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                description: "The replicas, by type: Master, Worker, PS or Chief. The app is complete when every Worker has succeeded."
                type: object
              ingressSpec:
                description: The Ingress through which peers reach paired replicas.
                nullable: true
                properties:
                  clientAuthSecretName:
                    description: The Secret that verifies clients, as name or namespace/name.
                    type: string
                  extraHostSuffix:
                    description: Appended to a replica's id to make its host name.
                    type: string
                  ingressClassName:
                    description: The ingress class.
                    type: string
                  secretName:
                    description: The TLS Secret.
                    type: string
                type: object
              peerSpecs:
                additionalProperties:
                  description: Another party's pairing service.
                  properties:
                    authority:
                      description: The HTTP/2 authority to send in place of the address.
                      type: string
                    extraHeaders:
                      additionalProperties:
                        type: string
                      description: gRPC metadata to send with every call.
                      type: object
                    peerURL:
                      description: Its address, as host:port.
                      type: string
                  required:
                  - peerURL
                  type: object
                description: The other parties, by role.
                type: object
              role:
                description: Leader, Follower, or Follower and a number.
                pattern: (^Leader$)|(^Follower\d*$)
                type: string
              ttlSecondsAfterFinished:
                description: The app is deleted this long after status.completionTime.
                format: int32
                nullable: true
                type: integer
            required:
            - flReplicaSpecs
            - peerSpecs
            - role
            type: object
          status:
            description: Where the app stands.
            nullable: true
            properties:
              appState:
                default: FLStateNew
                description: >-
                  FLStateNew, then Bootstrapped, SyncSent, Running and Complete; or Failing,
                  ShutDown and Failed.
                type: string
              completionTime:
                description: When the app became Complete or Failed.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: Accepted, Scheduled, Paired, and at the end Succeeded or Failed.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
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
                type: array
              failures:
                description: Pod failures counted against backoffLimit.
                format: int32
                nullable: true
                type: integer
              flReplicaStatus:
                additionalProperties:
                  description: The state of one replica type.
                  properties:
                    active:
                      additionalProperties:
                        type: object
                      default: {}
                      description: The pods that are running.
                      type: object
                    failed:
                      additionalProperties:
                        type: object
                      default: {}
                      description: The pods that have failed.
                      type: object
                    local:
                      additionalProperties:
                        type: object
                      default: {}
                      description: The ids of the replicas whose Services exist.
                      type: object
                    mapping:
                      additionalProperties:
                        type: string
                      default: {}
                      description: From local id to remote id.
                      type: object
                    remote:
                      additionalProperties:
                        type: object
                      default: {}
                      description: The ids of the peers' replicas.
                      type: object
                    succeeded:
                      additionalProperties:
                        type: object
                      default: {}
                      description: The pods that have succeeded.
                      type: object
                  type: object
                default: {}
                description: Pairing and pods, by replica type.
                type: object
              requeues:
                description: How often the app has gone back to the queue.
                format: int32
                nullable: true
                type: integer
              shutDownBy:
                description: The role of the peer that shut the app down.
                nullable: true
                type: string
              startTime:
                description: When Muster accepted the app.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: FLApp
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    muster.dev/own-crd: "true"
  name: hyperqueues.flux-framework.org
spec:
  group: flux-framework.org
  names:
    kind: Hyperqueue
    plural: hyperqueues
    singular: hyperqueue
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.size
      name: Size
      type: integer
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.status=="False")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A HyperQueue server and its workers, run as a gang.
        properties:
          spec:
            description: The cluster, and the command to run on it.
            properties:
              commands:
                description: Run in every pod.
                nullable: true
                properties:
                  init:
                    description: Shell text that runs before hq starts. A failure is logged and ignored.
                    type: string
                type: object
              deadlineSeconds:
                default: 31500000
                description: The Hyperqueue fails this long after status.startTime. Time in the queue counts.
                format: int64
                type: integer
              hyperqueueVersion:
                default: "0.16.0"
                description: The release to download into an image that has no hq.
                type: string
              interactive:
                description: Keeps the cluster running after the command has ended.
                type: boolean
              job:
                description: How server.command is submitted.
                nullable: true
                properties:
                  log:
                    description: Where the task's output goes. The server prints it afterwards.
                    type: string
                  name:
                    description: The job's name in hq. The default is hq-job.
                    type: string
                  nodes:
                    description: >-
                      How many whole workers the task holds. With 0, the default, it is an ordinary
                      task on one worker.
                    format: int64
                    nullable: true
                    type: integer
                type: object
              resources:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: Each pod's request and limit, for resources that its own entry does not name.
                type: object
              server:
                description: The server's pod.
                properties:
                  command:
                    description: >-
                      The command to submit, split on white space and glob-expanded. Ignored under
                      worker.
                    type: string
                  commands:
                    description: Run after spec.commands.
                    nullable: true
                    properties:
                      init:
                        description: Shell text that runs before hq starts. A failure is logged and ignored.
                        type: string
                    type: object
                  environment:
                    additionalProperties:
                      type: string
                    description: Environment variables.
                    type: object
                  existingVolumes:
                    additionalProperties:
                      description: The source is the Secret if one is named, else the ConfigMap, else the claim.
                      properties:
                        claimName:
                          description: A PersistentVolumeClaim.
                          type: string
                        configMapName:
                          description: A ConfigMap.
                          type: string
                        items:
                          additionalProperties:
                            type: string
                          description: >-
                            From a key of the Secret or ConfigMap to a file's path. Without it, every key
                            is a file.
                          type: object
                        path:
                          description: Where to mount it.
                          type: string
                        readOnly:
                          default: false
                          description: Mounts it read-only.
                          type: boolean
                        secretName:
                          description: A Secret.
                          type: string
                      type: object
                    description: Volumes to mount, by name.
                    type: object
                  image:
                    description: The image, which needs bash. The default is ubuntu.
                    type: string
                  port:
                    description: "A port that the server listens on: under server for clients (6789), under worker for workers (1234)."
                    format: int32
                    nullable: true
                    type: integer
                  ports:
                    description: TCP ports to declare on the container.
                    items:
                      format: int32
                      type: integer
                    type: array
                  pullAlways:
                    description: Pulls the image even if the node has it.
                    type: boolean
                  pullSecret:
                    description: The Secret to pull the image with.
                    type: string
                  resources:
                    description: The container's resources.
                    nullable: true
                    properties:
                      limits:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: The most that the container may use.
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: >-
                          What is set aside for the container. A resource with only a limit requests that
                          much.
                        type: object
                    type: object
                  workingDir:
                    description: >-
                      The working directory. The command runs in the server's, so that path must
                      exist on the workers too.
                    type: string
                type: object
              serviceName:
                description: >-
                  The headless Service that names the pods. The default is hq-service.
                  Hyperqueues may share one.
                type: string
              size:
                description: "Pods in total: one server and size - 1 workers."
                format: int32
                type: integer
              worker:
                description: The workers' pods. If it gives nothing but a port, they are like the server's.
                nullable: true
                properties:
                  command:
                    description: >-
                      The command to submit, split on white space and glob-expanded. Ignored under
                      worker.
                    type: string
                  commands:
                    description: Run after spec.commands.
                    nullable: true
                    properties:
                      init:
                        description: Shell text that runs before hq starts. A failure is logged and ignored.
                        type: string
                    type: object
                  environment:
                    additionalProperties:
                      type: string
                    description: Environment variables.
                    type: object
                  existingVolumes:
                    additionalProperties:
                      description: The source is the Secret if one is named, else the ConfigMap, else the claim.
                      properties:
                        claimName:
                          description: A PersistentVolumeClaim.
                          type: string
                        configMapName:
                          description: A ConfigMap.
                          type: string
                        items:
                          additionalProperties:
                            type: string
                          description: >-
                            From a key of the Secret or ConfigMap to a file's path. Without it, every key
                            is a file.
                          type: object
                        path:
                          description: Where to mount it.
                          type: string
                        readOnly:
                          default: false
                          description: Mounts it read-only.
                          type: boolean
                        secretName:
                          description: A Secret.
                          type: string
                      type: object
                    description: Volumes to mount, by name.
                    type: object
                  image:
                    description: The image, which needs bash. The default is ubuntu.
                    type: string
                  port:
                    description: "A port that the server listens on: under server for clients (6789), under worker for workers (1234)."
                    format: int32
                    nullable: true
                    type: integer
                  ports:
                    description: TCP ports to declare on the container.
                    items:
                      format: int32
                      type: integer
                    type: array
                  pullAlways:
                    description: Pulls the image even if the node has it.
                    type: boolean
                  pullSecret:
                    description: The Secret to pull the image with.
                    type: string
                  resources:
                    description: The container's resources.
                    nullable: true
                    properties:
                      limits:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: The most that the container may use.
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: >-
                          What is set aside for the container. A resource with only a limit requests that
                          much.
                        type: object
                    type: object
                  workingDir:
                    description: >-
                      The working directory. The command runs in the server's, so that path must
                      exist on the workers too.
                    type: string
                type: object
            required:
            - server
            - size
            type: object
          status:
            description: Where the Hyperqueue stands.
            nullable: true
            properties:
              completionTime:
                description: When it succeeded or failed.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: Accepted, Scheduled, and at the end Succeeded or Failed.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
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
                type: array
              failures:
                default: 0
                description: Pods that have failed. Preemption and node loss do not count.
                format: int32
                type: integer
              pending:
                default: 0
                description: Pods that wait for a node or are starting.
                format: int32
                type: integer
              phase:
                description: Invalid, Pending, Running, Succeeded or Failed.
                type: string
              requeues:
                default: 0
                description: How often the Hyperqueue has gone back to the queue.
                format: int32
                type: integer
              running:
                default: 0
                description: Pods that are running, the server included.
                format: int32
                type: integer
              startTime:
                description: When Muster accepted the Hyperqueue.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Hyperqueue
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    muster.dev/own-crd: "true"
  name: pytorchjobs.kubeflow.org
spec:
  group: kubeflow.org
  names:
    kind: PyTorchJob
    plural: pytorchjobs
    singular: pytorchjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[-1:].type
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Scheduled")].message
      name: Waiting
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A distributed PyTorch job, run as a gang.
        properties:
          spec:
            description: The replicas, and the policies that they run under.
            properties:
              elasticPolicy:
                description: "Makes the job elastic: it starts with minReplicas workers, and the others join as room allows."
                nullable: true
                properties:
                  maxReplicas:
                    description: The most workers. The default is minReplicas, else the Worker's replicas.
                    format: int32
                    nullable: true
                    type: integer
                  maxRestarts:
                    description: How often torchrun restarts its processes before it gives up.
                    format: int32
                    nullable: true
                    type: integer
                  metrics:
                    description: >-
                      The metrics of an autoscaling/v2 HorizontalPodAutoscaler, which is then created
                      to scale the workers.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  minReplicas:
                    description: The fewest workers. The default is maxReplicas, else the Worker's replicas.
                    format: int32
                    nullable: true
                    type: integer
                  nProcPerNode:
                    description: "Deprecated: use spec.nprocPerNode."
                    format: int32
                    nullable: true
                    type: integer
                  rdzvBackend:
                    description: c10d (the default), etcd or etcd-v2.
                    nullable: true
                    type: string
                  rdzvConf:
                    description: More settings for the rendezvous backend.
                    items:
                      description: One setting of the rendezvous backend.
                      properties:
                        key:
                          type: string
                        value:
                          type: string
                      type: object
                    type: array
                  rdzvHost:
                    description: The rendezvous host. The default is Worker 0.
                    nullable: true
                    type: string
                  rdzvId:
                    description: The rendezvous id.
                    nullable: true
                    type: string
                  rdzvPort:
                    description: The rendezvous port. The default is the Worker's pytorchjob-port.
                    format: int32
                    nullable: true
                    type: integer
                  standalone:
                    description: Has torchrun start a rendezvous of its own, for a job of one pod.
                    nullable: true
                    type: boolean
                type: object
              nprocPerNode:
                description: "Processes in each pod: a number, auto (the default), cpu or gpu."
                nullable: true
                type: string
              pytorchReplicaSpecs:
                additionalProperties:
                  description: The replicas of one type.
                  properties:
                    replicas:
                      description: How many. The default is 1.
                      format: int32
                      nullable: true
                      type: integer
                    restartPolicy:
                      description: |-
                        Always, OnFailure (a PyTorchJob's default), Never (a TFJob's), or ExitCode: 1 to 127 fail the job, and 128 to
                        255 are retried.
                      nullable: true
                      type: string
                    template:
                      description: The pod.
                      nullable: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                description: "The replicas, by type: Master (at most one) and Worker. The main container is the one named pytorch."
                type: object
              runPolicy:
                description: How the job is queued, limited and cleaned up.
                nullable: true
                properties:
                  activeDeadlineSeconds:
                    description: The job fails this long after status.startTime. Time in the queue counts.
                    format: int64
                    nullable: true
                    type: integer
                  backoffLimit:
                    description: >-
                      How many retries the job gets. The default is no limit. Preemption and node
                      loss do not count.
                    format: int32
                    nullable: true
                    type: integer
                  cleanPodPolicy:
                    description: "Which pods are deleted when the job ends, with their Services: None (the default), Running or All."
                    nullable: true
                    type: string
                  managedBy:
                    description: |-
                      kubeflow.org/training-operator, the default, has Muster run the job. With kueue.x-k8s.io/multikueue Muster
                      leaves it alone.
                    nullable: true
                    type: string
                  schedulingPolicy:
                    description: The terms of the job's PodGroup.
                    nullable: true
                    properties:
                      minAvailable:
                        description: >-
                          The quorum. The default is every replica. It always includes the replicas that
                          the job cannot run without.
                        format: int32
                        nullable: true
                        type: integer
                      minResources:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: "A total for the whole job: at least this much must be free to it before it starts."
                        type: object
                      priorityClass:
                        description: The PriorityClass that orders the job in the queue.
                        type: string
                      queue:
                        description: The Queue. The label muster.dev/queue overrules it.
                        type: string
                      scheduleTimeoutSeconds:
                        description: How long one attempt to start the gang may take. The default is 60.
                        format: int32
                        nullable: true
                        type: integer
                    type: object
                  suspend:
                    default: false
                    description: >-
                      While true the job has no pods, Services or PodGroup. It starts afresh when
                      this is false again.
                    type: boolean
                  ttlSecondsAfterFinished:
                    description: The job is deleted this long after status.completionTime.
                    format: int32
                    nullable: true
                    type: integer
                type: object
            required:
            - pytorchReplicaSpecs
            type: object
          status:
            description: Where the job stands.
            nullable: true
            properties:
              completionTime:
                description: When the job succeeded or failed.
                format: date-time
                nullable: true
                type: string
              conditions:
                default: []
                description: |-
                  Created, Running, Restarting, Suspended, Succeeded and Failed, the latest last. Scheduled comes first while the
                  gang waits, and says why. Invalid names the fields of a spec that cannot work.
                items:
                  properties:
                    lastTransitionTime:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      nullable: true
                      type: string
                    lastUpdateTime:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              replicaStatuses:
                additionalProperties:
                  description: The pods of one type. A count of 0 is left out.
                  properties:
                    active:
                      description: Pods that are running.
                      format: int32
                      nullable: true
                      type: integer
                    failed:
                      description: Pods that have failed, replaced ones included.
                      format: int32
                      nullable: true
                      type: integer
                    selector:
                      description: The label selector of a PyTorchJob's pods of this type.
                      nullable: true
                      type: string
                    succeeded:
                      description: Pods that have succeeded, and those that were running when the job did.
                      format: int32
                      nullable: true
                      type: integer
                  type: object
                default: {}
                description: Pods, by replica type.
                type: object
              startTime:
                description: When the job was accepted, or last resumed.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: PyTorchJob
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.replicaStatuses.Worker.selector
        specReplicasPath: .spec.pytorchReplicaSpecs.Worker.replicas
        statusReplicasPath: .status.replicaStatuses.Worker.active
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    muster.dev/own-crd: "true"
  name: tfjobs.kubeflow.org
spec:
  group: kubeflow.org
  names:
    kind: TFJob
    plural: tfjobs
    singular: tfjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[-1:].type
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Scheduled")].message
      name: Waiting
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A distributed TensorFlow job, run as a gang.
        properties:
          spec:
            description: The replicas, and the policies that they run under.
            properties:
              enableDynamicWorker:
                description: "Workers come and go: each is told only of itself and the PS, and one that fails does not fail the job."
                type: boolean
              runPolicy:
                description: How the job is queued, limited and cleaned up.
                nullable: true
                properties:
                  activeDeadlineSeconds:
                    description: The job fails this long after status.startTime. Time in the queue counts.
                    format: int64
                    nullable: true
                    type: integer
                  backoffLimit:
                    description: >-
                      How many retries the job gets. The default is no limit. Preemption and node
                      loss do not count.
                    format: int32
                    nullable: true
                    type: integer
                  cleanPodPolicy:
                    description: "Which pods are deleted when the job ends, with their Services: None (the default), Running or All."
                    nullable: true
                    type: string
                  managedBy:
                    description: |-
                      kubeflow.org/training-operator, the default, has Muster run the job. With kueue.x-k8s.io/multikueue Muster
                      leaves it alone.
                    nullable: true
                    type: string
                  schedulingPolicy:
                    description: The terms of the job's PodGroup.
                    nullable: true
                    properties:
                      minAvailable:
                        description: >-
                          The quorum. The default is every replica. It always includes the replicas that
                          the job cannot run without.
                        format: int32
                        nullable: true
                        type: integer
                      minResources:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: "A total for the whole job: at least this much must be free to it before it starts."
                        type: object
                      priorityClass:
                        description: The PriorityClass that orders the job in the queue.
                        type: string
                      queue:
                        description: The Queue. The label muster.dev/queue overrules it.
                        type: string
                      scheduleTimeoutSeconds:
                        description: How long one attempt to start the gang may take. The default is 60.
                        format: int32
                        nullable: true
                        type: integer
                    type: object
                  suspend:
                    default: false
                    description: >-
                      While true the job has no pods, Services or PodGroup. It starts afresh when
                      this is false again.
                    type: boolean
                  ttlSecondsAfterFinished:
                    description: The job is deleted this long after status.completionTime.
                    format: int32
                    nullable: true
                    type: integer
                type: object
              successPolicy:
                description: >-
                  A job with no Chief or Master succeeds when Worker 0 does. With AllWorkers, it
                  succeeds when they all have.
                nullable: true
                type: string
              tfReplicaSpecs:
                additionalProperties:
                  description: The replicas of one type.
                  properties:
                    replicas:
                      description: How many. The default is 1.
                      format: int32
                      nullable: true
                      type: integer
                    restartPolicy:
                      description: |-
                        Always, OnFailure (a PyTorchJob's default), Never (a TFJob's), or ExitCode: 1 to 127 fail the job, and 128 to
                        255 are retried.
                      nullable: true
                      type: string
                    template:
                      description: The pod.
                      nullable: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                description: "The replicas, by type: Chief or Master, PS, Worker and Evaluator. The main container is the one named tensorflow."
                type: object
            required:
            - tfReplicaSpecs
            type: object
          status:
            description: Where the job stands.
            nullable: true
            properties:
              completionTime:
                description: When the job succeeded or failed.
                format: date-time
                nullable: true
                type: string
              conditions:
                default: []
                description: |-
                  Created, Running, Restarting, Suspended, Succeeded and Failed, the latest last. Scheduled comes first while the
                  gang waits, and says why. Invalid names the fields of a spec that cannot work.
                items:
                  properties:
                    lastTransitionTime:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      nullable: true
                      type: string
                    lastUpdateTime:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              replicaStatuses:
                additionalProperties:
                  description: The pods of one type. A count of 0 is left out.
                  properties:
                    active:
                      description: Pods that are running.
                      format: int32
                      nullable: true
                      type: integer
                    failed:
                      description: Pods that have failed, replaced ones included.
                      format: int32
                      nullable: true
                      type: integer
                    selector:
                      description: The label selector of a PyTorchJob's pods of this type.
                      nullable: true
                      type: string
                    succeeded:
                      description: Pods that have succeeded, and those that were running when the job did.
                      format: int32
                      nullable: true
                      type: integer
                  type: object
                default: {}
                description: Pods, by replica type.
                type: object
              startTime:
                description: When the job was accepted, or last resumed.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: TFJob
        type: object
    served: true
    storage: true
    subresources:
      status: {}
