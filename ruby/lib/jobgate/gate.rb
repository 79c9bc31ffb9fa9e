# frozen_string_literal: true

require 'forwardable'
require 'set'

module Jobgate
  # A connected gate, with the settings that the process had then.
  class Gate
    extend Forwardable

    # A job that has ended waits this many seconds at most for its release, which goes on without it.
    # Until the job returns, Sidekiq takes it for unfinished, and a hard stop would queue it again.
    RELEASE_PATIENCE = 0.05

    # Between a grant and the `ensure` that gives it back, an interrupt arrives only in a wait or in the job.
    WHILE_WAITING = { Object => :on_blocking }.freeze
    AT_ONCE = { Object => :immediate }.freeze

    def_delegators :@native, :keeps_scheduled?, :quiet, :start_resuming, :stop_resuming, :close

    # The names that have rules, in Ruby or in the file.
    attr_reader :ruled

    def initialize(host, native_host)
      @host = host
      @config = Setup.config
      @queue = SidekiqRedis.place(Setup.redis_pool)
      @sites = {}
      setup = JSON.generate({ **@config.send(:to_native), **@queue.to_h })
      declare { |rules| @native = host.await(native_host.connect(setup, rules)) }
    end

    def current? = @config.equal?(Setup.config)

    # Whether it has the rules that these names have now.
    def fits?(names)
      current? && (Rules.settled?(@rules) || names.all? { |name| Rules[name]&.fields == @rules[name]&.fields })
    end

    # Replaces its rules with those that the process has now.
    def reload = declare { |rules| @host.await(@native.reload(rules)) }

    # The names under which a job has to be admitted, in turn: any that have only a flag, and then the first that has a
    # rule. A job that the gate has pushed goes on from the name that it is ready under, its `owner`.
    def route(names, owner = nil)
      return route_of_mail(names, owner) if names.size > 1

      owner || @native.gated?(names.first) ? names : []
    end

    # Whether a pool of Sidekiq's connects to this gate's queue.
    def queue?(pool) = SidekiqRedis.place(pool) == @queue

    # For each job, gives what became of it, a detail, its key, and the exception of a function that failed.
    def enqueue(worker, jobs)
      texts = jobs.map { |job| Sidekiq.dump_json(Payload.named(job, worker)) }
      # A function must see the same arguments here as in a consumer, where a Symbol has become a String.
      answers = texts.map { |json| answers_for(worker) { Sidekiq.load_json(json) } }
      facts = answers.map { |of_job| of_job.map(&:to_native) }
      results = @host.await(@native.enqueue(texts.zip(facts)))
      results.zip(answers).map { |result, of_job| [*result, of_job.filter_map(&:error).first] }
    end

    # Yields the lease if the job may start now. `names` are its id, its worker and its queue. With nil for `facts`, no
    # function is needed, and a ready job keeps its key.
    def claim(json, facts, names, &) = holding(@native.claim(json, facts, names), names, nil, &)

    def permit(worker, args, wait, &block)
      json = Sidekiq.dump_json(args)
      facts = answers_for(worker) { Sidekiq.load_json(json) }.map(&:to_native)
      holding(@native.permit(worker, json, facts, wait), nil, Jobgate.lease) { block.call }
    end

    def control(**request) = JSON.parse(@host.await(@native.control(JSON.generate(request))))

    # Gives the dashboard's status, headers and body for a request.
    def request(head, form, show_args:)
      @host.await((@sites[show_args] ||= @native.site(show_args)).call(JSON.generate(head), form))
    end

    def shutdown = @host.await(@native.shutdown)

    # What the worker's functions say of the job that the block gives.
    def answers_for(worker, &) = Rules[worker]&.answers(&) || []

    private

    def route_of_mail(names, owner)
      ruled, others = names.partition { |name| @ruled.include?(name) }
      route = others.select { |name| @native.gated?(name) } + ruled.first(1)
      return route unless owner

      route.include?(owner) ? route.drop(route.index(owner)) : [owner, *route]
    end

    def declare
      rules = Rules.all
      json = Rules.to_native(rules, @config)
      yield json
      @ruled = Native.rule_names(json).to_set
      @rules = rules
    end

    # A job that Sidekiq::Shutdown ends is finished too, because Sidekiq has already queued it again.
    def holding(call, names, around, &job)
      Thread.handle_interrupt(WHILE_WAITING) do
        verdict = @host.await(call)
        next turned_away(names, *verdict) if verdict.is_a?(Array)

        lease = Lease.new(verdict, around, names)
        lease.send(:during) { Thread.handle_interrupt(AT_ONCE) { job.call(lease) } }
      ensure
        release = verdict.finish if verdict.is_a?(Native::Permit)
        @host.await(release, patience: RELEASE_PATIENCE) if release
      end
    end

    def turned_away((jid, worker, queue), outcome, survivor, key)
      Events.outcome(outcome, survivor, worker:, jid:, queue:, key:)
      nil
    end
  end
end
