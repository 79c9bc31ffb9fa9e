# frozen_string_literal: true

require_relative 'active_job_support'

# Further keys, slots, rates of jobs, and unique jobs that wait.
class KeysTest < FleetTest
  def test_a_further_key_has_functions_and_controls
    job_class(:Hook, key: '{0}', key_limit: 3, per: { host: { key: ->(_, host) { host }, limit: ->(_, h) { h.size } } })
    Hook.perform_bulk([%w[a x], %w[b x], %w[a yy], %w[b yy], %w[c yy]])
    wait_for_counts Hook, 2, 3, 0
    Jobgate.scope(Hook).per(:host, 'x').refresh(2)
    wait_for_counts Hook, 1, 4, 0
    assert_match(/per.host/, assert_raises(Jobgate::KeyFailed) { Hook.perform_async('a', nil) }.message)
  end

  def test_a_class_adds_functions_to_a_further_key_of_the_rules_file
    use_rules("[workers.FiledHost.per.host]\nkey = '{0}'\nfunctions = ['rate_with']")
    job_class(:FiledHost, per: { host: { rate: ->(_host) { '1/h' } } })
    2.times { push_raw('FiledHost', 'x') }
    2.times { work }
    wait_until('one is parked and the other has run') { queued.any? ? work && false : Board[:ended].one? }
    assert_equal [1, 0, 0], counts(FiledHost)
  ensure
    FiledHost.jobgate(per: { host: { key: '{0}' } })
  end

  def test_a_job_holds_its_host_until_the_hold_is_ended
    job_class(:Crawl, key: '{0}', per: { host: { key: '{1}' } })
    Crawl.perform_async('a', 'busy')
    work do
      error = assert_raises(Jobgate::InvalidSetting) { Jobgate.lease.back_off_per(:hots, 1) }
      assert_match(/only \["host"\]/, error.message)
      Jobgate.lease.back_off_per(:host, 600)
    end
    wait_for_counts Crawl, 1, 0, 0
    Crawl.perform_bulk([%w[b busy], %w[a other]])
    assert_equal [2, 1, 0], counts(Crawl)
    assert_equal [true, false], Array.new(2) { Jobgate.scope(Crawl).per(:host, 'busy').end_hold }
    wait_for_counts Crawl, 0, 3, 0
  end

  def test_a_job_takes_several_slots
    job_class(:Big, limit: 4, slots: ->(size) { size }, priority: ->(_) {})
    Big.perform_bulk([[3], [1], [1]])
    assert_equal [1, 2, 0], counts(Big)
    assert_match(/at least 1/, assert_raises(Jobgate::InvalidJob) { Big.perform_async(0) }.message)
  end

  def test_an_operators_rate_replaces_those_of_its_kind
    job_class(:Model, rate: ['1 jobs/h', '300/h, burst 300'], cost: '{0}')
    Model.perform_bulk([[100]] * 5)
    assert_equal [4, 1, 0], counts(Model)
    Jobgate.scope(Model).override_rate('50 jobs/h, burst 50', lasts: 600)
    wait_for_counts Model, 2, 3, 0
  end

  def test_only_unpause_ends_a_pause
    scope = Jobgate.scope(Single).tap(&:pause)
    Single.perform_async
    [-> { scope.override_limit(5) }, -> { scope.clear_override }, -> { scope.refresh(5) }, -> { scope.end_hold }]
      .each { |control| assert_equal([1, 0, 0], control.call.then { counts(Single) }) }
    scope.unpause
    wait_for_counts Single, 0, 1, 0
  end

  def test_a_debounced_job_runs_once_with_the_last_arguments
    job_class(:Debounced, unique: :worker, debounce: 2, max_delay: 30.seconds)
    Debounced.perform_bulk((1..30).map { |edit| [edit] })
    assert_equal [1, 0, 0], counts(Debounced)
    wait_until('it is due') { Jobgate.scope(Debounced).end_hold || queued.any? }
    assert_equal([30], work { |job| job['args'] })
  end

  def test_scheduled_requests_with_the_same_arguments_give_one_run
    job_class(:Digested, unique: true, unique_for: 600)
    first, again, other = [{ 'a' => 1, 'b' => 2 }, { 'b' => 2, 'a' => 1 }, {}].map { |it| Digested.perform_in(600, it) }
    assert_equal [first, 0, [2, 0, 0]], [again, Board.call('ZCARD', 'schedule'), counts(Digested)]
    assert_equal other, Digested.perform_async({})
    assert_equal([other, false], work { |job| [job['jid'], job.key?('at')] })
    assert_equal other, Digested.perform_async({})
  end

  def test_a_record_gives_a_template_its_id
    GlobalID.app = 'shop'
    account = Struct.new(:id) { include GlobalID::Identification }
    Object.const_set(:KeyAccount, account)
    job_class(:Billed, ActiveJob::Base, key: 'account/{0}', key_limit: 0).perform_later(KeyAccount.new(7))
    assert_equal 1, Jobgate.scope(Billed).key('account/7').status['parked']
  end

  def test_mistakes_are_raised_where_the_class_is_loaded
    { { per: :host } => /settings by name/, { per: { host: { key: '{0}', limt: 1 } } } => /limt/,
      { key: '{0}', ordered: true, priority: ->(*) { :high } } => /cannot have a priority/,
      { breaker: { failures: 5, hold: -1 } } => /invalid hold/, { debounce: 1 } => /needs unique/ }
      .each do |settings, cause|
      error = assert_raises(Jobgate::InvalidSetting) { Class.new(Plain) { include Jobgate::Job }.jobgate(**settings) }
      assert_match cause, error.message
    end
  end
end
