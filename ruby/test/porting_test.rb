# frozen_string_literal: true

require_relative 'support'

# Runs each rule in the tables of docs/porting.md, in their order there.
class PortingTest < FleetTest
  PORTS = File.read("#{__dir__}/../../docs/porting.md").scan(/^\| `(.*)` \| `(jobgate .*)` \|$/)

  # For sidekiq-throttled: the jobs' arguments, how many may start at once, and how many once those have ended.
  THROTTLES = [
    [[['a']] * 5, 2, 2],
    [[['a'], ['b']] * 3, 4, 2],
    [[['a', 1], ['b', 3]] * 4, 4, 2],
    [[%w[a x], %w[a x], %w[a x], %w[b x], %w[b x], %w[c y]], 4, 2],
    [[['a']] * 5, 3, 0],
    [[['a'], ['b']] * 4, 6, 0],
    [[['a']] * 6, 3, 0]
  ].freeze

  # For sidekiq-unique-jobs: what becomes of a second job while the first waits, while it runs, and after it.
  LOCKS = [
    [%w[a], %i[duplicate ready ready]],
    [%w[a], %i[duplicate duplicate ready]],
    [%w[a], %i[duplicate duplicate duplicate]],
    [%w[a], %i[parked parked ready]],
    [%w[a], %i[duplicate parked ready]],
    [%w[a other], %i[duplicate ready ready]],
    [%w[a other], %i[replaces ready ready]]
  ].freeze

  def test_every_port_is_tested = assert_equal(THROTTLES.size + LOCKS.size, PORTS.size)

  THROTTLES.zip(PORTS).each_with_index do |((jobs, at_once, after), (old, rule)), index|
    define_method("test_the_port_of #{old}") do
      klass = ported("Throttled#{index}", rule)
      klass.perform_bulk(jobs)
      wait_for_counts klass, jobs.size - at_once, at_once, 0
      Array.new(at_once) { fetch }.each { |job| work(job) }
      wait_for_counts klass, jobs.size - at_once - after, after, 0
    end
  end

  LOCKS.zip(PORTS.drop(THROTTLES.size)).each_with_index do |((args, expected), (old, rule)), index|
    define_method("test_the_port_of #{old}") do
      klass = ported("Locked#{index}", rule)
      outcomes = %w[ended runs waits].map do |stage|
        Board.call('DEL', 'queue:default')
        first = klass.perform_async(stage)
        second = -> { outcome(klass, first, [stage, *args.drop(1)]) }
        next second.call if stage == 'waits'
        # On the job's own thread, the second job would be one that the first has enqueued.
        next work { Thread.new { second.call }.value } if stage == 'runs'

        work
        wait_until('it has ended') { counts(klass).last.zero? }
        second.call
      end
      assert_equal expected, outcomes.reverse
    end
  end

  private

  def ported(name, rule) = Object.const_set(name, Class.new(Plain).include(Jobgate::Job)).tap { _1.class_eval(rule) }

  def outcome(klass, first, args)
    before = counts(klass)
    id = klass.perform_async(*args)
    after = counts(klass)
    return id == first ? :duplicate : :replaces if after.first(2).sum == before.first(2).sum

    after.first > before.first ? :parked : :ready
  end
end
