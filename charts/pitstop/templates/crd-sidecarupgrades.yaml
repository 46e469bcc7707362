# Generated from src/api by: UPDATE_CRDS=1 cargo test --lib crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sidecarupgrades.pitstop.dev
spec:
  group: pitstop.dev
  names:
    categories:
    - pitstop
    kind: SidecarUpgrade
    plural: sidecarupgrades
    singular: sidecarupgrade
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.pods
      name: Pods
      type: integer
    - jsonPath: .status.updated
      name: Updated
      type: integer
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .status.notUpgradable
      name: NotUpgradable
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Has a container upgraded in place in every matching pod, and can inject it into
          new ones.
        properties:
          spec:
            description: Which containers are upgraded, and in which pods.
            properties:
              analysis:
                description: Checks that judge the upgraded pods at each step.
                properties:
                  checks:
                    description: A step ends only once each of these has passed.
                    items:
                      properties:
                        max:
                          description: The highest number that passes.
                          format: double
                          nullable: true
                          type: number
                        min:
                          description: The lowest number that passes.
                          format: double
                          nullable: true
                          type: number
                        name:
                          description: What the status calls it.
                          type: string
                        provider:
                          description: One of the chart's analysis.providers.
                          type: string
                        query:
                          description: "For a Prometheus provider: a query for one number. It can use $namespace, $workload, $upgraded, $baseline and $window."
                          nullable: true
                          type: string
                      type: object
                    type: array
                  failureLimit:
                    description: How often one check may fail in a release. 0 by default.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  inconclusiveAfter:
                    description: >-
                      How long a check may stay inconclusive before the rollout is Blocked. It goes
                      on asking. 15m by default.
                    nullable: true
                    type: string
                  interval:
                    description: >-
                      How often each check runs, and how long after a step's pods are upgraded it
                      first does. 30s by default.
                    nullable: true
                    type: string
                type: object
              containers:
                description: >-
                  What the container or native sidecar of each name should have. What is left out
                  stays as it is.
                items:
                  properties:
                    args:
                      description: New pods get them, and so do pods that a Restart rule has prepared.
                      items:
                        type: string
                      nullable: true
                      type: array
                    env:
                      description: >-
                        Set by name, beside the container's others. New pods get them, and so do pods
                        that a Restart rule has prepared.
                      items:
                        description: EnvVar represents an environment variable present in a Container.
                        properties:
                          name:
                            description: Name of the environment variable. Must be a C_IDENTIFIER.
                            type: string
                          value:
                            description: "Variable references $(VAR_NAME) are expanded using the previously defined environment variables in the container and any service environment variables. If a variable cannot be resolved, the reference in the input string will be unchanged. Double $$ are reduced to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e. \"$$(VAR_NAME)\" will produce the string literal \"$(VAR_NAME)\". Escaped references will never be expanded, regardless of whether the variable exists or not. Defaults to \"\"."
                            type: string
                          valueFrom:
                            description: >-
                              Source for the environment variable's value. Cannot be used if value is not
                              empty.
                            properties:
                              configMapKeyRef:
                                description: Selects a key of a ConfigMap.
                                properties:
                                  key:
                                    description: The key to select.
                                    type: string
                                  name:
                                    description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                    type: string
                                  optional:
                                    description: Specify whether the ConfigMap or its key must be defined
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              fieldRef:
                                description: "Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs."
                                properties:
                                  apiVersion:
                                    description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                                    type: string
                                  fieldPath:
                                    description: Path of the field to select in the specified API version.
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              resourceFieldRef:
                                description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported."
                                properties:
                                  containerName:
                                    description: "Container name: required for volumes, optional for env vars"
                                    type: string
                                  divisor:
                                    description: Specifies the output format of the exposed resources, defaults to "1"
                                    nullable: true
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    description: "Required: resource to select"
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
                                description: Selects a key of a secret in the pod's namespace
                                properties:
                                  key:
                                    description: The key of the secret to select from.  Must be a valid secret key.
                                    type: string
                                  name:
                                    description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                    type: string
                                  optional:
                                    description: Specify whether the Secret or its key must be defined
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                      type: array
                    image:
                      description: Changed in place.
                      nullable: true
                      type: string
                    inject:
                      description: >-
                        The rest of the container. With this, a new pod that lacks the container gets
                        it.
                      nullable: true
                      properties:
                        command:
                          description: As in a pod.
                          items:
                            type: string
                          type: array
                        copyEnv:
                          description: >-
                            Env vars to copy from the pod's own containers. One that is not there is left
                            out.
                          items:
                            properties:
                              container:
                                description: The container to copy from. By default the first that has each variable.
                                nullable: true
                                type: string
                              names:
                                default: []
                                description: The variables' names.
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        envFrom:
                          description: As in a pod, but optional unless it says otherwise.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        imagePullPolicy:
                          description: Always or IfNotPresent. Under Never, one node's pull would prove nothing.
                          enum:
                          - Always
                          - IfNotPresent
                          type: string
                        lifecycle:
                          description: As in a pod.
                          nullable: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        livenessProbe:
                          description: As in a pod.
                          nullable: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        ports:
                          description: As in a pod.
                          items:
                            description: ContainerPort represents a network port in a single container.
                            properties:
                              containerPort:
                                description: >-
                                  Number of port to expose on the pod's IP address. This must be a valid port
                                  number, 0 < x < 65536.
                                format: int32
                                type: integer
                              hostIP:
                                description: What host IP to bind the external port to.
                                type: string
                              hostPort:
                                description: >-
                                  Number of port to expose on the host. If specified, this must be a valid port
                                  number, 0 < x < 65536. If HostNetwork is specified, this must match ContainerPort.
                                  Most containers do not need this.
                                format: int32
                                type: integer
                              name:
                                description: >-
                                  If specified, this must be an IANA_SVC_NAME and unique within the pod. Each
                                  named port in a pod must have a unique name. Name for the port that can be referred
                                  to by services.
                                type: string
                              protocol:
                                description: Protocol for port. Must be UDP, TCP, or SCTP. Defaults to "TCP".
                                type: string
                            required:
                            - containerPort
                            type: object
                          type: array
                        position:
                          description: "First, or Last by default: among the pod's containers, or for a native sidecar among its init containers."
                          enum:
                          - First
                          - Last
                          type: string
                        readinessProbe:
                          description: As in a pod.
                          nullable: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        resizePolicy:
                          description: As in a pod.
                          items:
                            description: ContainerResizePolicy represents resource resize policy for the container.
                            properties:
                              resourceName:
                                description: "Name of the resource to which this resource resize policy applies. Supported values: cpu, memory."
                                type: string
                              restartPolicy:
                                description: >-
                                  Restart policy to apply when specified resource is resized. If not specified,
                                  it defaults to NotRequired.
                                type: string
                            required:
                            - resourceName
                            - restartPolicy
                            type: object
                          type: array
                        restartPolicy:
                          description: Always makes it a native sidecar. A Job's pods get only those.
                          enum:
                          - Always
                          type: string
                        securityContext:
                          description: As in a pod.
                          nullable: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        shareVolumeMounts:
                          description: >-
                            Also mounts what the pod's own containers mount, at the same paths, but no
                            token and nothing of another injector's.
                          type: boolean
                        startupProbe:
                          description: As in a pod.
                          nullable: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        volumeMounts:
                          description: As in a pod. Each names one of spec.volumes, or a volume of the pod's own.
                          items:
                            description: VolumeMount describes a mounting of a Volume within a container.
                            properties:
                              mountPath:
                                description: >-
                                  Path within the container at which the volume should be mounted.  Must not
                                  contain ':'.
                                type: string
                              mountPropagation:
                                description: >-
                                  mountPropagation determines how mounts are propagated from the host to
                                  container and the other way around. When not set, MountPropagationNone is used. This
                                  field is beta in 1.10. When RecursiveReadOnly is set to IfPossible or to Enabled,
                                  MountPropagation must be None or unspecified (which defaults to None).
                                type: string
                              name:
                                description: This must match the Name of a Volume.
                                type: string
                              readOnly:
                                description: >-
                                  Mounted read-only if true, read-write otherwise (false or unspecified).
                                  Defaults to false.
                                type: boolean
                              recursiveReadOnly:
                                description: |-
                                  RecursiveReadOnly specifies whether read-only mounts should be handled recursively.

                                  If ReadOnly is false, this field has no meaning and must be unspecified.

                                  If ReadOnly is true, and this field is set to Disabled, the mount is not made recursively read-only.  If this field is set to IfPossible, the mount is made recursively read-only, if it is supported by the container runtime.  If this field is set to Enabled, the mount is made recursively read-only if it is supported by the container runtime, otherwise the pod will not be started and an error will be generated to indicate the reason.

                                  If this field is set to IfPossible or Enabled, MountPropagation must be set to None (or be unspecified, which defaults to None).

                                  If this field is not specified, it is treated as an equivalent of Disabled.
                                type: string
                              subPath:
                                description: >-
                                  Path within the volume from which the container's volume should be mounted.
                                  Defaults to "" (volume's root).
                                type: string
                              subPathExpr:
                                description: >-
                                  Expanded path within the volume from which the container's volume should be
                                  mounted. Behaves similarly to SubPath but environment variable references
                                  $(VAR_NAME) are expanded using the container's environment. Defaults to "" (volume's root).
                                  SubPathExpr and SubPath are mutually exclusive.
                                type: string
                            required:
                            - mountPath
                            - name
                            type: object
                          type: array
                        workingDir:
                          description: As in a pod.
                          nullable: true
                          type: string
                      type: object
                    name:
                      description: The container's or native sidecar's name.
                      type: string
                    resources:
                      description: Only cpu and memory.
                      properties:
                        limits:
                          additionalProperties:
                            description: >-
                              IntOrString is a type that can hold an int32 or a string.  When used in JSON or
                              YAML marshalling and unmarshalling, it produces or consumes the inner type. 
                              This allows you to have, for example, a JSON field that can accept a name or number.
                            x-kubernetes-int-or-string: true
                          description: "Quantities by resource: cpu or memory."
                          type: object
                        requests:
                          additionalProperties:
                            description: >-
                              IntOrString is a type that can hold an int32 or a string.  When used in JSON or
                              YAML marshalling and unmarshalling, it produces or consumes the inner type. 
                              This allows you to have, for example, a JSON field that can accept a name or number.
                            x-kubernetes-int-or-string: true
                          description: "Quantities by resource: cpu or memory."
                          type: object
                      type: object
                  type: object
                type: array
              drain:
                description: Takes a pod out of its Services before a container stops.
                properties:
                  enabled:
                    description: True by default.
                    nullable: true
                    type: boolean
                  seconds:
                    description: >-
                      How long to wait once the pod shows as not Ready. By default that is 5 less its
                      preStop sleep, and nothing if no Service selects it.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
              hooks:
                description: What each pod's turn waits for, besides Ready.
                properties:
                  afterReady:
                    description: Waited for once the pod is Ready again, before its turn ends.
                    nullable: true
                    properties:
                      condition:
                        description: Waits for this pod condition to turn True, in place of exec or httpGet.
                        nullable: true
                        type: string
                      exec:
                        description: Waits for a command to exit with 0. It needs the chart's value rights.exec.
                        nullable: true
                        properties:
                          command:
                            description: The program and its arguments. No shell reads them.
                            items:
                              type: string
                            type: array
                          container:
                            description: The first regular container by default.
                            nullable: true
                            type: string
                        type: object
                      httpGet:
                        description: Waits for a 2xx from the pod.
                        nullable: true
                        properties:
                          bodyContains:
                            description: The first MiB of the answer must also have this text.
                            nullable: true
                            type: string
                          httpHeaders:
                            description: Sent with the request.
                            items:
                              properties:
                                name:
                                  default: ""
                                  description: The header's name.
                                  type: string
                                value:
                                  default: ""
                                  description: Its value.
                                  type: string
                              type: object
                            type: array
                          path:
                            description: Starts with a slash.
                            type: string
                          port:
                            description: The name or number of a port that one of the pod's containers declares.
                            nullable: true
                            x-kubernetes-int-or-string: true
                          scheme:
                            description: HTTP by default. As for a probe, HTTPS accepts any certificate.
                            enum:
                            - HTTP
                            - HTTPS
                            type: string
                        type: object
                      timeout:
                        description: >-
                          After this the rollout is Blocked, and a pod that has not stopped goes back in
                          service. 10m by default.
                        nullable: true
                        type: string
                    type: object
                  beforeDrain:
                    description: >-
                      An action that runs while the pod still serves. It cannot be a condition. With
                      leader, it runs only on the leader, which must then step down.
                    nullable: true
                    properties:
                      condition:
                        description: Waits for this pod condition to turn True, in place of exec or httpGet.
                        nullable: true
                        type: string
                      exec:
                        description: Waits for a command to exit with 0. It needs the chart's value rights.exec.
                        nullable: true
                        properties:
                          command:
                            description: The program and its arguments. No shell reads them.
                            items:
                              type: string
                            type: array
                          container:
                            description: The first regular container by default.
                            nullable: true
                            type: string
                        type: object
                      httpGet:
                        description: Waits for a 2xx from the pod.
                        nullable: true
                        properties:
                          bodyContains:
                            description: The first MiB of the answer must also have this text.
                            nullable: true
                            type: string
                          httpHeaders:
                            description: Sent with the request.
                            items:
                              properties:
                                name:
                                  default: ""
                                  description: The header's name.
                                  type: string
                                value:
                                  default: ""
                                  description: Its value.
                                  type: string
                              type: object
                            type: array
                          path:
                            description: Starts with a slash.
                            type: string
                          port:
                            description: The name or number of a port that one of the pod's containers declares.
                            nullable: true
                            x-kubernetes-int-or-string: true
                          scheme:
                            description: HTTP by default. As for a probe, HTTPS accepts any certificate.
                            enum:
                            - HTTP
                            - HTTPS
                            type: string
                        type: object
                      timeout:
                        description: >-
                          After this the rollout is Blocked, and a pod that has not stopped goes back in
                          service. 10m by default.
                        nullable: true
                        type: string
                    type: object
                  beforeStop:
                    description: Waited for after the drain, before any container stops.
                    nullable: true
                    properties:
                      condition:
                        description: Waits for this pod condition to turn True, in place of exec or httpGet.
                        nullable: true
                        type: string
                      exec:
                        description: Waits for a command to exit with 0. It needs the chart's value rights.exec.
                        nullable: true
                        properties:
                          command:
                            description: The program and its arguments. No shell reads them.
                            items:
                              type: string
                            type: array
                          container:
                            description: The first regular container by default.
                            nullable: true
                            type: string
                        type: object
                      httpGet:
                        description: Waits for a 2xx from the pod.
                        nullable: true
                        properties:
                          bodyContains:
                            description: The first MiB of the answer must also have this text.
                            nullable: true
                            type: string
                          httpHeaders:
                            description: Sent with the request.
                            items:
                              properties:
                                name:
                                  default: ""
                                  description: The header's name.
                                  type: string
                                value:
                                  default: ""
                                  description: Its value.
                                  type: string
                              type: object
                            type: array
                          path:
                            description: Starts with a slash.
                            type: string
                          port:
                            description: The name or number of a port that one of the pod's containers declares.
                            nullable: true
                            x-kubernetes-int-or-string: true
                          scheme:
                            description: HTTP by default. As for a probe, HTTPS accepts any certificate.
                            enum:
                            - HTTP
                            - HTTPS
                            type: string
                        type: object
                      timeout:
                        description: >-
                          After this the rollout is Blocked, and a pod that has not stopped goes back in
                          service. 10m by default.
                        nullable: true
                        type: string
                    type: object
                type: object
              imagePullSecrets:
                description: >-
                  Added to each pod that a container is injected into. They must exist in its
                  namespace.
                items:
                  description: >-
                    LocalObjectReference contains enough information to let you locate the
                    referenced object inside the same namespace.
                  properties:
                    name:
                      description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                      type: string
                  required:
                  - name
                  type: object
                type: array
              leader:
                description: >-
                  A command or a request that succeeds on the leader. It is asked before each
                  turn, and the leader goes last.
                nullable: true
                properties:
                  exec:
                    description: Succeeds by exit code 0. It needs the chart's value rights.exec.
                    nullable: true
                    properties:
                      command:
                        description: The program and its arguments. No shell reads them.
                        items:
                          type: string
                        type: array
                      container:
                        description: The first regular container by default.
                        nullable: true
                        type: string
                    type: object
                  httpGet:
                    description: Succeeds by a 2xx from the pod.
                    nullable: true
                    properties:
                      bodyContains:
                        description: The first MiB of the answer must also have this text.
                        nullable: true
                        type: string
                      httpHeaders:
                        description: Sent with the request.
                        items:
                          properties:
                            name:
                              default: ""
                              description: The header's name.
                              type: string
                            value:
                              default: ""
                              description: Its value.
                              type: string
                          type: object
                        type: array
                      path:
                        description: Starts with a slash.
                        type: string
                      port:
                        description: The name or number of a port that one of the pod's containers declares.
                        nullable: true
                        x-kubernetes-int-or-string: true
                      scheme:
                        description: HTTP by default. As for a probe, HTTPS accepts any certificate.
                        enum:
                        - HTTP
                        - HTTPS
                        type: string
                    type: object
                type: object
              namespaceSelector:
                description: Among the enabled namespaces. All of them by default.
                properties:
                  matchExpressions:
                    description: Requirements that must all be met.
                    items:
                      properties:
                        key:
                          description: The label's name.
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For In and NotIn.
                          items:
                            type: string
                          type: array
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all have these values.
                    type: object
                type: object
              notify:
                description: >-
                  Who is told when a release waits for approval, is blocked or has been rolled
                  back.
                items:
                  properties:
                    events:
                      description: >-
                        AwaitingApproval, Blocked and RolledBack by default. There are also Started and
                        Complete.
                      items:
                        type: string
                      type: array
                    receiver:
                      description: One of the chart's notifications.receivers.
                      type: string
                  type: object
                type: array
              onFailure:
                description: >-
                  Block, the default, stops a failed release where it is. Rollback takes its pods
                  back to the last completed version.
                enum:
                - Block
                - Rollback
                type: string
              podAnnotations:
                additionalProperties:
                  type: string
                description: >-
                  Added to each pod that a container is injected into, unless the pod has that
                  key already.
                type: object
              prePull:
                description: Has a pod's node pull the images before the pod is touched.
                properties:
                  enabled:
                    description: True by default.
                    nullable: true
                    type: boolean
                  required:
                    description: Blocks where the pull cannot even be tried, as at a pod quota. False by default.
                    nullable: true
                    type: boolean
                type: object
              rollbackWindow:
                description: >-
                  Going back to one of these earlier versions is a rollback too, and passes the
                  holds and the analysis.
                properties:
                  revisions:
                    description: How many of the versions before the last completed one, up to 10. 0 by default.
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
              selector:
                description: The pods. It must not be empty.
                properties:
                  matchExpressions:
                    description: Requirements that must all be met.
                    items:
                      properties:
                        key:
                          description: The label's name.
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For In and NotIn.
                          items:
                            type: string
                          type: array
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all have these values.
                    type: object
                type: object
              steps:
                description: >-
                  Canary steps, which start afresh with each revision. The pods beyond the last
                  one follow it.
                items:
                  properties:
                    approval:
                      description: Waits for pitstop promote, after any soak.
                      type: boolean
                    soak:
                      description: How long they must then stay ready, with no restart.
                      nullable: true
                      type: string
                    upgrade:
                      description: "How many pods are upgraded by the end of this step: a count, or a percentage rounded up."
                      nullable: true
                      x-kubernetes-int-or-string: true
                  type: object
                type: array
              topology:
                description: Finishes one domain, such as a zone, before the next.
                nullable: true
                properties:
                  nodeLabel:
                    description: >-
                      The node label whose values are the domains, such as
                      topology.kubernetes.io/zone.
                    type: string
                  order:
                    description: These domains go first. The others follow alphabetically.
                    items:
                      type: string
                    type: array
                type: object
              updateStrategy:
                description: Here maxUnavailable counts across all matching pods, and is 1 by default.
                properties:
                  maxSurge:
                    description: "How many stand-in pods cover for a Deployment's pods while they restart: a count, or a percentage rounded up. A SidecarUpgrade has none."
                    nullable: true
                    x-kubernetes-int-or-string: true
                  maxUnavailable:
                    description: "How many pods may be unavailable: a count, or a percentage rounded up. The default is the workload's own, or 1 for a SidecarUpgrade."
                    nullable: true
                    x-kubernetes-int-or-string: true
                  partition:
                    description: "How many pods to leave on the old version: a count or a percentage."
                    nullable: true
                    x-kubernetes-int-or-string: true
                  paused:
                    description: Starts no further pod.
                    type: boolean
                  priorityStrategy:
                    description: "Which pods go first: by weight or by order, not both."
                    properties:
                      orderPriority:
                        description: >-
                          Pods go by the first of these labels that they carry, then by the number that
                          ends its value, highest first.
                        items:
                          properties:
                            orderedKey:
                              description: A label. Pods go by the number that ends its value, highest first.
                              type: string
                          type: object
                        type: array
                      weightPriority:
                        description: The pods with the highest sum of matching weights go first.
                        items:
                          properties:
                            matchSelector:
                              description: A Kubernetes label selector.
                              properties:
                                matchExpressions:
                                  description: Requirements that must all be met.
                                  items:
                                    properties:
                                      key:
                                        description: The label's name.
                                        type: string
                                      operator:
                                        description: In, NotIn, Exists or DoesNotExist.
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        description: For In and NotIn.
                                        items:
                                          type: string
                                        type: array
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: Labels that must all have these values.
                                  type: object
                              type: object
                            weight:
                              description: From 0 to 100.
                              format: int32
                              type: integer
                          type: object
                        type: array
                    type: object
                  scatterStrategy:
                    description: Spreads the pods with these labels evenly over the order.
                    items:
                      properties:
                        key:
                          description: The label's name.
                          type: string
                        value:
                          description: A label value, or * for each value in turn.
                          type: string
                      type: object
                    type: array
                  selector:
                    description: Upgrades only the pods that match.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: Requirements that must all be met.
                        items:
                          properties:
                            key:
                              description: The label's name.
                              type: string
                            operator:
                              description: In, NotIn, Exists or DoesNotExist.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: For In and NotIn.
                              items:
                                type: string
                              type: array
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all have these values.
                        type: object
                    type: object
                type: object
              volumes:
                description: >-
                  As in a pod. An injected container brings those that it mounts. ConfigMaps and
                  Secrets are optional unless they say otherwise.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              windows:
                description: Turns start only inside one of these. A rollback does not wait for one.
                items:
                  properties:
                    days:
                      description: The days on which it opens, from Mon to Sun. Every day by default.
                      items:
                        type: string
                      type: array
                    end:
                      description: When it closes. That is on the next day unless it is after start.
                      nullable: true
                      type: string
                    start:
                      description: When it opens, such as "22:00".
                      nullable: true
                      type: string
                    timeZone:
                      description: Such as Europe/Berlin. UTC by default.
                      nullable: true
                      type: string
                  type: object
                type: array
            type: object
          status:
            description: How far the rollout has come.
            nullable: true
            properties:
              awaits:
                description: "What ends the hold, if it is Held: Approval, Data for its analysis, the end of a Soak, or a Window."
                enum:
                - Approval
                - Data
                - Soak
                - Window
                type: string
              canAbort:
                description: A release is under way that `pitstop abort` would stop.
                type: boolean
              checks:
                description: The latest result of each check of the analysis.
                items:
                  description: The latest run of a check.
                  properties:
                    about:
                      default: ""
                      description: A digest of the check and of the pods that it judged.
                      type: string
                    at:
                      default: "1970-01-01T00:00:00Z"
                      description: When it ran.
                      type: string
                    failures:
                      default: 0
                      description: How often it has failed in this release.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    inconclusiveSince:
                      description: Since when every run has been inconclusive.
                      nullable: true
                      type: string
                    message:
                      default: ""
                      description: What was found, or why nothing was.
                      type: string
                    name:
                      default: ""
                      description: The check's.
                      type: string
                    value:
                      description: The number that the query gave.
                      format: double
                      nullable: true
                      type: number
                    verdict:
                      default: Inconclusive
                      description: Passed, Failed or Inconclusive.
                      enum:
                      - Passed
                      - Failed
                      - Inconclusive
                      type: string
                  type: object
                type: array
              completed:
                description: The last completed containers, which new pods get.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              conditions:
                default: []
                description: Complete and Blocked.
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
              earlier:
                description: Digests of those that were completed before, newest first.
                items:
                  type: string
                type: array
              history:
                description: The latest releases, oldest first.
                items:
                  description: What became of one release.
                  properties:
                    changed:
                      description: The first ten paths at which its template differs from the one before.
                      items:
                        type: string
                      type: array
                    ended:
                      description: When it came to its outcome.
                      nullable: true
                      type: string
                    hasKeptPods:
                      description: Some pod was changed in place.
                      type: boolean
                    images:
                      additionalProperties:
                        type: string
                      default: {}
                      description: By container.
                      type: object
                    longestDownSeconds:
                      description: >-
                        The longest that a pod took from the start of its turn in place until it was
                        Ready again.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    message:
                      description: Why it was given up.
                      type: string
                    method:
                      description: InPlace, Replaced or Mixed. Absent if there was no pod to change.
                      enum:
                      - InPlace
                      - Replaced
                      - Mixed
                      type: string
                    number:
                      description: >-
                        What `kubectl rollout undo --to-revision` takes for it now. Absent once
                        Kubernetes has pruned it.
                      format: int64
                      nullable: true
                      type: integer
                    outcome:
                      default: Underway
                      description: Underway, Complete, Superseded, Aborted or RolledBack.
                      enum:
                      - Underway
                      - Complete
                      - Superseded
                      - Aborted
                      - RolledBack
                      type: string
                    replacedBecause:
                      description: Why the first pod that was replaced had to be.
                      nullable: true
                      type: string
                    revision:
                      default: ""
                      description: The rollout's name, as in the status.
                      type: string
                    started:
                      default: "1970-01-01T00:00:00Z"
                      description: When Pitstop first saw it.
                      type: string
                    steered:
                      description: Who has promoted, paused, resumed, aborted or retried it.
                      items:
                        properties:
                          at:
                            description: When.
                            type: string
                          by:
                            description: The user, as the API server has named them.
                            type: string
                          command:
                            description: Promoted, Paused, Resumed, Aborted or Retried.
                            enum:
                            - Promoted
                            - Paused
                            - Resumed
                            - Aborted
                            - Retried
                            type: string
                        required:
                        - at
                        - by
                        - command
                        type: object
                      type: array
                    target:
                      description: The ID of the workload's revision.
                      type: string
                  type: object
                type: array
              maxUnavailable:
                default: 0
                description: The budget, resolved to a number of pods.
                format: uint32
                minimum: 0.0
                type: integer
              message:
                default: ""
                description: What the rollout is doing or waiting for.
                type: string
              notInjected:
                description: >-
                  How many matching pods lack a container that new pods get. They count as
                  notUpgradable too.
                format: uint32
                minimum: 0.0
                type: integer
              notUpgradable:
                default: 0
                description: The old pods that Pitstop will not upgrade.
                format: uint32
                minimum: 0.0
                type: integer
              notices:
                description: What the receivers are to be told.
                properties:
                  due:
                    description: Those that their receivers have yet to take, oldest first.
                    items:
                      properties:
                        at:
                          description: When.
                          type: string
                        cause:
                          description: The status's message.
                          type: string
                        event:
                          description: What has happened.
                          enum:
                          - Started
                          - AwaitingApproval
                          - Blocked
                          - RolledBack
                          - Complete
                          type: string
                        id:
                          description: The same each time that it is sent.
                          type: string
                        images:
                          additionalProperties:
                            type: string
                          description: The release's images, by container.
                          type: object
                        receiver:
                          description: Whom it is for.
                          type: string
                        revision:
                          description: The release's name.
                          type: string
                      required:
                      - at
                      - cause
                      - event
                      - id
                      - images
                      - receiver
                      - revision
                      type: object
                    type: array
                  revision:
                    description: The release that `said` is about.
                    type: string
                  said:
                    additionalProperties:
                      format: uint32
                      minimum: 0.0
                      type: integer
                    description: By event, how far the release had come at its latest notice.
                    type: object
                type: object
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              phase:
                description: |-
                  Complete, Upgrading (in place), Recreating (pods are replaced), Held (as you asked) or Blocked (something is wrong).
                  Absent while the workload does not exist.
                enum:
                - Complete
                - Upgrading
                - Held
                - Blocked
                - Recreating
                type: string
              pods:
                default: 0
                description: How many pods there are, stand-ins aside.
                format: uint32
                minimum: 0.0
                type: integer
              pulls:
                additionalProperties:
                  properties:
                    digests:
                      additionalProperties:
                        type: string
                      description: By image, its digest on that node, if it has one.
                      type: object
                    failure:
                      description: The last pull, if it failed.
                      nullable: true
                      properties:
                        at:
                          description: When it failed.
                          type: string
                        message:
                          description: The registry's or the API server's error.
                          type: string
                        tried:
                          description: False if the puller could not even run.
                          type: boolean
                      required:
                      - at
                      - message
                      - tried
                      type: object
                    images:
                      description: The images that the node has pulled.
                      items:
                        type: string
                      type: array
                    puller:
                      description: The UID of the puller that reported last.
                      type: string
                  required:
                  - images
                  - puller
                  type: object
                default: {}
                description: What is known of the containers' images, by namespace and node.
                type: object
              ready:
                default: 0
                description: How many of them are Ready.
                format: uint32
                minimum: 0.0
                type: integer
              reason:
                description: "Why it is Blocked, if the release has failed for good: AnalysisFailed, RollingBack, RolledBack or Aborted."
                enum:
                - AnalysisFailed
                - RollingBack
                - RolledBack
                - Aborted
                type: string
              revision:
                description: Names this rollout, for the annotations that pause and promote it.
                nullable: true
                type: string
              stage:
                description: How far the steps have come.
                nullable: true
                properties:
                  aborted:
                    description: >-
                      Why the target is given up. The pods then go back to the last completed
                      version, and stay there.
                    nullable: true
                    type: string
                  checks:
                    description: The analysis so far.
                    items:
                      description: The latest run of a check.
                      properties:
                        about:
                          default: ""
                          description: A digest of the check and of the pods that it judged.
                          type: string
                        at:
                          default: "1970-01-01T00:00:00Z"
                          description: When it ran.
                          type: string
                        failures:
                          default: 0
                          description: How often it has failed in this release.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        inconclusiveSince:
                          description: Since when every run has been inconclusive.
                          nullable: true
                          type: string
                        message:
                          default: ""
                          description: What was found, or why nothing was.
                          type: string
                        name:
                          default: ""
                          description: The check's.
                          type: string
                        value:
                          description: The number that the query gave.
                          format: double
                          nullable: true
                          type: number
                        verdict:
                          default: Inconclusive
                          description: Passed, Failed or Inconclusive.
                          enum:
                          - Passed
                          - Failed
                          - Inconclusive
                          type: string
                      type: object
                    type: array
                  digest:
                    description: A digest of its template, without the mark of kubectl rollout restart.
                    nullable: true
                    type: string
                  failedReleases:
                    description: >-
                      The earlier releases that failed, newest first. One that is applied again stays
                      stopped until it is retried.
                    items:
                      properties:
                        aborted:
                          description: Why it was given up, if it was.
                          nullable: true
                          type: string
                        checks:
                          description: The checks that it failed.
                          items:
                            description: The latest run of a check.
                            properties:
                              about:
                                default: ""
                                description: A digest of the check and of the pods that it judged.
                                type: string
                              at:
                                default: "1970-01-01T00:00:00Z"
                                description: When it ran.
                                type: string
                              failures:
                                default: 0
                                description: How often it has failed in this release.
                                format: uint32
                                minimum: 0.0
                                type: integer
                              inconclusiveSince:
                                description: Since when every run has been inconclusive.
                                nullable: true
                                type: string
                              message:
                                default: ""
                                description: What was found, or why nothing was.
                                type: string
                              name:
                                default: ""
                                description: The check's.
                                type: string
                              value:
                                description: The number that the query gave.
                                format: double
                                nullable: true
                                type: number
                              verdict:
                                default: Inconclusive
                                description: Passed, Failed or Inconclusive.
                                enum:
                                - Passed
                                - Failed
                                - Inconclusive
                                type: string
                            type: object
                          type: array
                        digest:
                          default: ""
                          description: A digest of its template, without the mark of kubectl rollout restart.
                          type: string
                      type: object
                    type: array
                  heldSize:
                    description: >-
                      The most pods that there were while a pause, a partition or a step kept one
                      back.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  leaderDoubt:
                    description: Set while Pitstop cannot tell which pod leads.
                    nullable: true
                    properties:
                      since:
                        description: When it arose.
                        type: string
                      why:
                        description: What the pods have answered.
                        type: string
                    required:
                    - since
                    - why
                    type: object
                  leaders:
                    description: The UIDs of the pods that led when they were last asked.
                    items:
                      type: string
                    type: array
                  passed:
                    default: 0
                    description: How many steps are behind it.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  picked:
                    description: >-
                      As things stood when a hold that picks its pods, such as a selector, last kept
                      one back.
                    nullable: true
                    properties:
                      scaledAway:
                        description: Scaling has since removed the pods that it kept.
                        type: boolean
                      selector:
                        description: A digest of the selector.
                        nullable: true
                        type: string
                      size:
                        default: 0
                        description: How many pods there were.
                        format: uint32
                        minimum: 0.0
                        type: integer
                    type: object
                  revision:
                    default: ""
                    description: What pause and promote name. It is new even when an earlier template returns.
                    type: string
                  since:
                    default: "1970-01-01T00:00:00Z"
                    description: When this release began.
                    type: string
                  soak:
                    description: The current step's soak, once that has begun.
                    nullable: true
                    properties:
                      crashed:
                        description: The UID of a pod that has restarted since.
                        nullable: true
                        type: string
                      pods:
                        default: ""
                        description: A digest of the upgraded pods' UIDs.
                        type: string
                      restarts:
                        default: 0
                        description: Their restarts in all, when it began.
                        format: int64
                        type: integer
                      since:
                        default: "1970-01-01T00:00:00Z"
                        description: When it began, or last started over.
                        type: string
                    type: object
                  steps:
                    description: >-
                      The steps that it counts, so that an edit of the list loses none and passes
                      none.
                    items:
                      properties:
                        approval:
                          description: Waits for pitstop promote, after any soak.
                          type: boolean
                        soak:
                          description: How long they must then stay ready, with no restart.
                          nullable: true
                          type: string
                        upgrade:
                          description: "How many pods are upgraded by the end of this step: a count, or a percentage rounded up."
                          nullable: true
                          x-kubernetes-int-or-string: true
                      type: object
                    type: array
                  target:
                    default: ""
                    description: The version that is being released.
                    type: string
                  window:
                    description: "Whether the policy's windows keep a pod back: Held or Passed."
                    enum:
                    - Passed
                    - Held
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              step:
                description: The step that it is in, from 1.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              turns:
                additionalProperties:
                  format: uint32
                  minimum: 0.0
                  type: integer
                default: {}
                description: >-
                  The serial of each open turn, by pod UID. It changes by compare-and-swap, as a
                  ledger does.
                type: object
              updated:
                default: 0
                description: The pods that run the workload's template.
                format: uint32
                minimum: 0.0
                type: integer
              withheld:
                additionalProperties:
                  description: Why a namespace's new pods are not injected.
                  properties:
                    message:
                      default: ""
                      description: The dry run's refusal, or the pod that is failing.
                      type: string
                    unlessRestricted:
                      description: >-
                        A pod is injected all the same if its own securityContext has runAsNonRoot and
                        a seccompProfile.
                      type: boolean
                    until:
                      description: "After a failing pod: when new pods get the containers again."
                      nullable: true
                      type: string
                  type: object
                description: The namespaces whose new pods are not injected, because they might not start.
                type: object
            type: object
        required:
        - spec
        title: SidecarUpgrade
        type: object
    served: true
    storage: true
    subresources:
      status: {}
