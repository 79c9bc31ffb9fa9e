# frozen_string_literal: true

require_relative 'support'

class ProcessTest < FleetTest
  def test_a_retry_gives_its_slot_back_and_is_limited_again
    sidekiq
    failing = Single.perform_async('fail')
    holding = Single.perform_async('hold')
    wait_until('the second job starts') { Board[:started] == [failing, holding] }
    make_due('retry')
    wait_for_counts Single, 1, 0, 1
    Board.note(:go, true)
    wait_until('the retry runs') { Board[:ended] == [holding, failing] }
  end

  def test_a_job_that_spins_for_several_leases_keeps_its_slot
    sidekiq(lease: 0.5)
    ids = [Single.perform_async('spin'), Single.perform_async]
    wait_until('both end') { Board[:ended].size == 2 }
    assert_equal [ids, [false]], [Board[:ended], Board[:lost]]
  end

  def test_quiet_and_a_graceful_stop_let_the_running_job_end_and_keep_the_rest
    pid = sidekiq
    ids = [Single.perform_async('hold'), Single.perform_async, Single.perform_async]
    wait_for_counts Single, 2, 0, 1
    Process.kill(:TSTP, pid)
    wait_until('it is quiet') { Board[:quiet].any? }
    Board.note(:go, true)
    assert_predicate stop(pid, :TERM), :success?
    assert_equal [1, 1, 0], counts(Single)
    2.times { work }
    assert_equal [ids, ids], [Board[:started], Board[:ended]]
  end

  def test_after_a_hard_stop_each_job_runs_once_more_as_under_sidekiq_alone
    pid = sidekiq(deadline: 1)
    # Both threads are busy. Sidekiq can lose a job to a thread that is still fetching at so short a deadline.
    ids = [push_raw('Single', 'hold'), Recovered.perform_async('hold')]
    wait_until('both start') { Board[:started].size == 2 }
    ids << Recovered.perform_async
    stop(pid, :TERM)
    assert_equal [0, 0], [counts(Single).last, counts(Recovered).last]
    Board.note(:go, true)
    work until queued.empty? && Jobgate.shutdown.nil? && (counts(Single) + counts(Recovered)).sum.zero?
    assert_equal ids.sort, Board[:ended].sort
  end

  def test_ruby_and_rust_consumers_share_a_queue_and_a_limit
    examples = File.join(ENV.fetch('CARGO_TARGET_DIR', "#{__dir__}/../../target"), 'debug/examples')
    logs = [["#{examples}/worker"], [RbConfig.ruby, "#{__dir__}/../example/worker"]].map.with_index do |program, index|
      log = "#{@folder}/#{index}.out"
      start(*program, '--concurrency', '4', out: log, 'JOBGATE_URL' => "#{STATE.url}/1")
      log
    end
    wait_until('both are ready') { logs.all? { |log| File.read(log).include?('ready') } }
    ids = Array.new(60) { push_raw('SyncTenant', 'a', 3, 10) }
    wait_until('every job ends') { logs.sum { |log| File.read(log).scan(/^end/).size } >= ids.size }

    events = logs.map { |log| File.read(log).scan(/^(start|end) (\h+) (\d+)$/) }
    assert events.none?(&:empty?), 'one consumer ran nothing'
    assert_equal ids.sort, events.flatten(1).filter_map { |event, id| id if event == 'start' }.sort
    running = 0
    levels = events.flatten(1).sort_by { |*, time| time.to_i }.map { |event, *| running += event == 'start' ? 1 : -1 }
    assert_operator levels.max, :<=, 3
  end

  def test_a_child_forked_in_a_job_has_its_own_gate_and_leaves_its_parents_slot_alone
    Board.note('cap:child', 1)
    Single.perform_async
    work do
      child = fork do
        GC.start
        2.times { Tenant.perform_async(nil, { 'id' => 'child' }) }
        wait_for_counts Tenant, 1, 1, 0
        Jobgate.shutdown
        exit!(0)
      end
      @processes << child
      assert_predicate stop(child, 0), :success?
      assert_equal [0, 0, 1], counts(Single)
    end
    assert_equal 'Tenant', fetch['class']
    wait_for_counts Single, 0, 0, 0
  end

  def test_a_producer_that_exits_at_once_has_pushed_its_job
    pid = start(*ruby(<<~RUBY))
      require "#{__dir__}/jobs"
      Jobgate.configure { |gate| gate.url, gate.prefix = ENV['JOBGATE_URL'], '#{@prefix}' }
      Single.perform_async
      Process.wait(fork { Recovered.perform_async })
    RUBY
    assert_predicate stop(pid, 0), :success?
    assert_equal %w[Recovered Single], queued.map { |job| job['class'] }.sort
  end

  def test_sidekiq_testing_needs_no_redis
    pid = start(*ruby(<<~RUBY), 'REDIS_URL' => TestRedis.new.tap(&:stop).url)
      require "#{__dir__}/jobs"
      require 'sidekiq/testing'
      Jobgate.configure { |gate| gate.url = nil }
      ran = 0
      Plain.define_method(:perform) { ran += 1 }
      2.times { Single.perform_async }
      Single.drain
      Sidekiq::Testing.inline! { Single.perform_async }
      Single.perform_inline
      Jobgate.scope(Single).refresh(2)
      exit ran == 4
    RUBY
    assert_predicate stop(pid, 0), :success?
  end
end
