# Prefect deployments for one corpus. Set the three values marked EDIT, and run
#   featcache serve --deploy prefect.yaml          (a server and a worker on this machine), or
#   prefect --no-prompt deploy --all               (on your own server, with a pool "featcache").
# Relative paths start from the folder that you deploy from. docs/cluster.md has the rest.
name: featcache

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $PWD }}"

definitions:
  source: &source clips  # EDIT: a folder, a manifest or BENCHMARK:FOLDER
  store: &store store  # EDIT
  cluster: &cluster null  # or local, a scheduler's address, or a file such as slurm.yaml
  pool: &pool {name: featcache}
  # Overlapping runs are safe but wasteful, and a backlog of them would add nothing.
  one_at_a_time: &one_at_a_time {limit: 1, collision_strategy: CANCEL_NEW}

deployments:
  - name: nightly
    description: Computes the features of new and edited files.
    entrypoint: featcache.flows.extract.extract_flow
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    schedules: [{cron: "0 2 * * *", timezone: UTC}]
    parameters:
      source: *source
      store: *store
      features: [clip, whisper]  # EDIT, or give `recipe`
      settings: {}  # as in {clip.num_frames: 32}
      cluster: *cluster
      max_failed: 5

  - name: rebuild
    description: Builds features whose model, code or settings changed, beside the old ones.
    entrypoint: featcache.flows.extract.rebuild_flow
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    parameters:
      store: *store
      cluster: *cluster
      max_failed: 5

  - name: weekly
    description: Verifies and repairs the store, compacts it, and deletes what nothing needs.
    entrypoint: featcache.flows.maintain.maintain_flow
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    schedules: [{cron: "0 12 * * 0", timezone: UTC}]
    parameters:
      store: *store

  - name: experiment
    description: Extracts what a method needs, trains it and evaluates it.
    entrypoint: featcache.flows.experiment.experiment_flow
    work_pool: *pool
    parameters:
      source: *source
      store: *store
      method: clip4clip
      out: runs/clip4clip
