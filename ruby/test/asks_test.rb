# frozen_string_literal: true

require_relative 'support'

class AsksTest < FleetTest
  def test_a_job_that_backs_off_stops_only_its_key_and_runs_first_afterwards
    first, = %w[a a].map { |key| Polite.perform_async(key) }
    work do
      Jobgate.lease.back_off(0.5)
      raise 'this must not reach Sidekiq, which would retry the job'
    end
    other = Polite.perform_async('b')
    assert_equal(other, work { |job| job['jid'] })
    sidekiq
    wait_until('both run') { Board[:ended].size == 2 }
    assert_equal first, Board[:ended].first
  end

  def test_a_job_learns_how_often_it_has_backed_off
    Single.perform_async
    counted = Array.new(3) { work { Jobgate.lease.back_offs.tap { Jobgate.lease.back_off(0) } } }
    assert_equal [0, 1, 2], counted
  end

  def test_a_back_off_adds_no_copy_to_the_one_that_a_hard_stop_queues
    push_raw('Single')
    assert_raises(Sidekiq::Shutdown) do
      work do
        Jobgate.lease.back_off(0)
        raise Sidekiq::Shutdown
      end
    end
    wait_for_counts Single, 0, 0, 0
    assert_empty queued
  end

  def test_a_back_off_inside_a_permit_is_the_jobs
    job_class(:Api, limit: 1)
    Polite.perform_async('a')
    work { Jobgate.permit(Api) { Jobgate.lease.back_off_worker(600) } }
    Polite.perform_async('b')
    wait_for_counts Polite, 2, 0, 0
    Jobgate.permit(Api) { assert_raises(Jobgate::InvalidSetting) { Jobgate.lease.back_off(1) } }
  end

  def test_a_job_without_a_rule_cannot_back_off
    Plain.perform_async
    assert_raises(Jobgate::InvalidSetting) { work { Jobgate.lease.back_off(1) } }
  end

  def test_a_duplicate_gives_the_id_of_the_job_that_waits
    job_class(:Rebuild, limit: 1, unique: ->(project, *) { project })
    first, other, again = [[1, 'a'], [2], [1, 'b']].map { |args| Rebuild.perform_async(*args) }
    assert_equal [first, [1, 1, 0]], [again, counts(Rebuild)]
    refute_equal first, other
  end

  def test_a_retry_is_no_duplicate
    job_class(:Reindex, limit: 1, unique: '{0}')
    Jobgate.scope(Reindex).pause
    Reindex.perform_async(1)
    push_raw('Reindex', 1)
    push_raw('Reindex', 1, retry_count: 0)
    2.times { work { flunk 'it ran while paused' } }
    assert_equal [2, 0, 0], counts(Reindex)
  end

  def test_priority_orders_the_parked_jobs
    job_class(:Ranked, limit: 1, priority: ->(rank) { rank.to_sym })
    Ranked.perform_bulk(%w[normal low normal high].map { |rank| [rank] })
    assert_equal(%w[normal high normal low], Array.new(4) { work { |job| job['args'].first } })
    assert_match(/:high, :normal or :low/, assert_raises(Jobgate::InvalidJob) { Ranked.perform_async('top') }.message)
  end

  def test_a_cost_and_its_correction_are_taken_from_the_rate
    job_class(:Prompt, key: '{0}', key_rate: '100/h, burst 100', cost: ->(_key, tokens) { tokens })
    Jobgate.permit(Prompt, 'estimated', 149.5) { :done }
    Jobgate.permit(Prompt, 'reported', 1) { Jobgate.lease.report_cost(150) }
    Jobgate.permit(Prompt, 'cheap', 1) { :done }
    %w[estimated reported].each do |key|
      assert_operator assert_raises(Jobgate::NoPermit) { Jobgate.permit(Prompt, key, 1) { flunk } }.retry_after, :>, 600
    end
    assert_equal :done, Jobgate.permit(Prompt, 'cheap', 1) { :done }
  end

  def test_functions_give_a_keys_rate_and_weight
    asked = Queue.new
    job_class(:Planned, key: '{0}', key_rate: ->(_) { '1/h, burst 1' }, key_weight: ->(key) { asked.push(key).size })
    Planned.perform_async('a')
    work
    Planned.perform_async('a')
    wait_for_counts Planned, 1, 0, 0
    assert_equal 'a', asked.pop(true)
  end

  def test_a_permit_shares_the_limit_with_jobs_and_ends_with_its_block
    Board.note('cap:a', 1)
    args = [nil, { id: 'a' }]
    assert_raises(ZeroDivisionError) { Jobgate.permit(Tenant, *args, wait: 20) { 1 / 0 } }
    Jobgate.permit(Tenant, *args, wait: 20) do
      assert_raises(Jobgate::NoPermit) { Jobgate.permit(Tenant, *args) { flunk } }
      assert_raises(Timeout::Error) { Timeout.timeout(0.1) { Jobgate.permit(Tenant, *args, wait: 600) { flunk } } }
      Tenant.perform_async(nil, { 'id' => 'a' })
      assert_empty queued
    end
    assert_equal 'Tenant', fetch['class']
  end
end
