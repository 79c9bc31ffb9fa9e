# frozen_string_literal: true

require_relative 'active_job_support'

class Invoice < ActiveJob::Base
  include Jobgate::Job
  jobgate key: ->(_note, account:) { account }, key_limit: 1

  def perform(note, account:) = Board.note(:ended, [note, account.inspect])
end

class Newsletter < ActiveJob::Base
  def perform = Board.note(:ended, 'newsletter')
end

class ActiveJobTest < FleetTest
  def test_a_key_function_gets_the_arguments_of_perform
    jobs = [%i[first a], %i[second a], %i[third b]].map { |note, account| Invoice.perform_later(note, account:) }
    assert jobs.all?(&:provider_job_id)
    assert_equal [1, 2, 0], counts(Invoice)
    3.times { work }
    assert_equal [%w[first :a], %w[second :a], %w[third :b]], Board[:ended].sort
  end

  def test_a_class_with_no_code_is_deferred_by_its_own_name
    Newsletter.perform_later
    Jobgate.defer('Newsletter')
    work
    assert_empty Board[:ended]
    Jobgate.undefer('Newsletter')
    assert_equal('Newsletter', work { |job| job['wrapped'] })
  end

  def test_a_consumer_loads_the_class_to_find_its_rule
    File.write("#{@folder}/lazy.rb", 'class Lazy < ActiveJob::Base; include Jobgate::Job; jobgate limit: 0; end')
    Object.autoload(:Lazy, "#{@folder}/lazy.rb")
    Newsletter.perform_later
    work(fetch.tap { |job| job['args'][0]['job_class'] = 'Lazy' }) { flunk 'it ran at a limit of 0' }
    assert_equal [1, 0, 0], counts('Lazy')
  end
end
