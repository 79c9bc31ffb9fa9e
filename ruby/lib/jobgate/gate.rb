# frozen_string_literal: true

require 'forwardable'

module Jobgate
  # A connected gate, with the settings and the rules that the process had then.
  class Gate
    extend Forwardable

    # A job that has ended waits this many seconds at most for its release, which goes on without it.
    # Until the job returns, Sidekiq takes it for unfinished, and a hard stop would queue it again.
    RELEASE_PATIENCE = 0.05

    # Between a grant and the `ensure` that gives it back, an interrupt arrives only in a wait or in the job.
    WHILE_WAITING = { Object => :on_blocking }.freeze
    AT_ONCE = { Object => :immediate }.freeze

    def_delegators :@native, :keeps_scheduled?, :quiet, :start_resuming, :stop_resuming

    def initialize(host, native_host)
      @host = host
      @config = Setup.config
      @rules = Rules.all
      @queue = SidekiqRedis.place(Setup.redis_pool)
      groups = @rules.values.map(&:group)
      rules = @rules.map { |name, rule| rule.to_native(name, groups) }
      setup = JSON.generate({ **@config.send(:to_native), **@queue.to_h, rules: })
      @native = host.await(native_host.connect(setup))
    end

    def fits?(worker)
      return false unless @config.equal?(Setup.config)

      rule = Rules.all[worker]
      rule.equal?(@rules[worker]) || rule.fields == @rules[worker]&.fields
    end

    # Whether the worker has a rule or a flag.
    def gated?(worker) = @native.gated?(worker)

    # Whether a pool of Sidekiq's connects to this gate's queue.
    def queue?(pool) = SidekiqRedis.place(pool) == @queue

    # For each job, gives what became of it, a detail, and the exception of a function that failed.
    def enqueue(worker, jobs)
      texts = jobs.map { |job| Sidekiq.dump_json(job) }
      # A function must see the same arguments here as in a consumer, where a Symbol has become a String.
      answers = texts.map { |json| answers_for(worker) { Sidekiq.load_json(json) } }
      facts = answers.map { |of_job| of_job.map(&:to_native) }
      results = @host.await(@native.enqueue(texts.zip(facts)))
      results.zip(answers).map { |result, of_job| [*result, of_job.filter_map(&:error).first] }
    end

    # Yields if the job may start now. With nil for `facts`, no function is needed, and a ready job keeps its key.
    def claim(json, facts, names, &) = holding(@native.claim(json, facts, names), &)

    def permit(worker, args, wait, &)
      json = Sidekiq.dump_json(args)
      facts = answers_for(worker) { Sidekiq.load_json(json) }.map(&:to_native)
      holding(@native.permit(worker, json, facts, wait), Jobgate.lease, &)
    end

    def control(**request) = JSON.parse(@host.await(@native.control(JSON.generate(request))))

    def shutdown = @host.await(@native.shutdown)

    # What the worker's functions say of the job that the block gives. Its records are loaded once for them all.
    def answers_for(worker)
      arguments = nil
      Rules.all[worker]&.answers { arguments ||= Payload.arguments(yield) } || []
    end

    private

    # A job that Sidekiq::Shutdown ends is finished too, because Sidekiq has already queued it again.
    def holding(call, around = nil, &job)
      Thread.handle_interrupt(WHILE_WAITING) do
        permit = @host.await(call)
        permit && Lease.new(permit, around).send(:during) { Thread.handle_interrupt(AT_ONCE) { job.call } }
      ensure
        release = permit&.finish
        @host.await(release, patience: RELEASE_PATIENCE) if release
      end
    end
  end
end
