# frozen_string_literal: true

require 'open3'
require_relative 'active_job_support'

# The `jobgate` program, from the console and from a shell.
class ProgramTest < FleetTest
  def test_the_console_lists_finds_and_purges_jobs
    ids = Array.new(3) { Polite.perform_async('-a') }
    assert_equal(ids.drop(1), Jobgate.command(:jobs, Polite, '-a', state: :parked, json: true).map { _1['id'] })
    assert_includes Jobgate.command(:jobs, id: ids.last), 'Polite'
    assert_match(/--yes/, assert_raises(Jobgate::Error) { Jobgate.command(:purge, Polite) }.message)
    assert_includes Jobgate.command(:purge, Polite, id: ids.drop(1), yes: true), 'Discarded 2.'
    assert_equal [0, 1, 0], counts(Polite)
  end

  def test_changes_have_who_and_why
    Jobgate.acting_as('ada', 'a sale') do
      Jobgate.scope(Polite).key('a').override_weight(4)
      Jobgate.command(:rate, Polite, to: '10/s', for: 5.minutes)
    end
    changes = Jobgate.command(:changes, count: 2, json: true)
    assert_equal([['ada', 'a sale']] * 2, changes.map { _1.values_at('who', 'why') })
  end

  def test_a_failure_raises_with_the_programs_message
    assert_match(/Polite/, assert_raises(Jobgate::UnknownName) { Jobgate.command(:why, 'Polit') }.message)
    assert_match(/--too/, assert_raises(Jobgate::InvalidSetting) { Jobgate.command(:limit, Polite, too: 1) }.message)
  end

  def test_after_a_hand_back_sidekiq_alone_has_every_job_once_and_in_order
    ids = Single.perform_bulk(Array.new(1200) { [] })
    assert_includes Jobgate.command(:hand_back, yes: true), 'Handed back 1199.'
    assert_equal(ids, queued.map { |job| job['jid'] })
  end

  def test_the_executable_reads_its_variables_and_stops_at_ctrl_c
    2.times { Single.perform_async }
    executable = [RbConfig.ruby, '-I', "#{__dir__}/../lib", "#{__dir__}/../exe/jobgate"]
    pid = start(*executable, 'status', '--json', '--watch', out: "#{@folder}/out", 'JOBGATE_PREFIX' => @prefix)
    assert_equal 1, JSON.parse(wait_until('a line') { File.read("#{@folder}/out")[/.*\n/] })['parked']
    refute_nil stop(pid, :INT)
    assert_equal 2, Open3.capture3({ 'JOBGATE_URL' => nil }, *executable, 'status').last.exitstatus
  end
end
